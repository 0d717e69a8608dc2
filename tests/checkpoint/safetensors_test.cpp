#include "checkpoint/safetensors/safetensors.hpp"

#include <sys/stat.h>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/weight_source.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using enum ErrorCode;

std::string file_of(const std::string& header, const std::string& data) {
  std::string length;
  for (int i = 0; i < 8; ++i) length += static_cast<char>(uint64_t{header.size()} >> (8 * i));
  return length + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& range) {
  return '"' + name + R"(": {"dtype": ")" + dtype + R"(", "shape": [)" + shape + R"(], "data_offsets": [)" +
         range + "]}";
}

std::string one_tensor(const std::string& name) {
  return file_of("{" + entry(name, "U8", "2", "0, 2") + "}", "xy");
}

class Safetensors : public testing::Test {
 protected:
  Tensors read(const std::string& bytes) const {
    return read_safetensors(folder.write(kSingleFileName, bytes));
  }
  Tensors read(const std::string& entries, size_t data_bytes) const {
    return read(file_of("{" + entries + "}", std::string(data_bytes, '\0')));
  }
  Tensors read_indexed(const std::string& map) const {
    folder.write(kIndexFileName, R"({"weight_map": {)" + map + "}}");
    return read_safetensors_folder(folder.path());
  }
  std::unique_ptr<WeightSource> open(const std::string& entries, const std::string& data,
                                     const char* config) const {
    folder.write(kSingleFileName, file_of("{" + entries + "}", data));
    folder.write(kConfigFileName, config);
    return open_checkpoint(folder.path())->weights();
  }

  TempFolder folder;
};

TEST_F(Safetensors, ReadsScalarsEmptyTensorsAndMetadata) {
  const Tensors tensors =
      read(R"("__metadata__": {"format": "pt"}, )" + entry("b", "F32", "", "0, 4") + "," +
               entry("empty", "F16", "0, 3", "4, 4") + "," + entry("a", "BF16", "2, 3", "4, 16"),
           16);
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors.at("a").shape, (Shape{2, 3}));
  EXPECT_EQ(tensors.at("a").offset, tensors.at("b").offset + 4);
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  const std::string whole = one_tensor("a");
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_ERROR(read(whole.substr(0, size)), bad_checkpoint, "truncated");
  EXPECT_ERROR(
      read(whole.substr(0, whole.size() - 1)), bad_checkpoint,
      std::to_string(whole.size() - 1) + " bytes, and its header describes " + std::to_string(whole.size()));
}

TEST_F(Safetensors, RefusesBadHeaders) {
  EXPECT_ERROR(read(std::string(16, '\xff')), bad_checkpoint, "the limit is 100000000");
  EXPECT_ERROR(read("version https://git-lfs.github.com/spec/v1\n"), bad_checkpoint, "Git LFS");
  EXPECT_ERROR(read(file_of("{\"\xff", "")), bad_checkpoint, "invalid JSON");
  EXPECT_ERROR(read(file_of("[]", "")), bad_checkpoint, "expected a JSON object");
  EXPECT_ERROR(read(file_of(std::string(100000, '['), "")), bad_checkpoint, "nests");
  EXPECT_ERROR(read(R"("a\n": 3)", 0), bad_checkpoint, "a\\x0a is 3");
  EXPECT_ERROR(read(R"("a": {"dtype": "U8"})", 0), bad_checkpoint, "a.shape is missing");
  EXPECT_ERROR(read(entry("a", "Q4", "1", "0, 1"), 1), unsupported, "Q4");
}

TEST_F(Safetensors, RefusesBadLayouts) {
  for (const char* shape : {"-1", "1.5", "4294967296, 4294967296", "18446744073709551615"}) {
    EXPECT_ERROR(read(entry("a", "U8", shape, "0, 0"), 0), bad_checkpoint, "a.shape");
  }
  for (const char* range : {"", "0", "2, 0", "-2, 0", "0, 3", "9223372036854775805, 9223372036854775807"}) {
    EXPECT_ERROR(read(entry("a", "U8", "2", range), 2), bad_checkpoint, "a.data_offsets");
  }
  const std::string first = entry("a", "U8", "2", "0, 2");
  EXPECT_ERROR(read(first + "," + entry("b", "U8", "2", "1, 3"), 3), bad_checkpoint, "b overlaps");
  EXPECT_ERROR(read(first + "," + entry("b", "U8", "2", "3, 5"), 5), bad_checkpoint, "b follows a gap");
  EXPECT_ERROR(read(first, 3), bad_checkpoint, "too long");
}

TEST_F(Safetensors, FollowsTheLinksOfAHubSnapshot) {
  const TempFolder blobs;
  fs::create_symlink(blobs.write("1", one_tensor("a")), folder.path() / "one.safetensors");
  folder.write("two.safetensors", one_tensor("b"));
  EXPECT_EQ(read_indexed(R"("a": "one.safetensors", "b": "./two.safetensors")").size(), 2);
}

TEST_F(Safetensors, RefusesBadIndexes) {
  const fs::path one = folder.write("one", one_tensor("a"));
  folder.write("again", one_tensor("a"));
  for (const std::string& shard :
       {one.string(), "../" + (folder.path().filename() / "one").string(), std::string("one\\u0000"),
        std::string("."), std::string("one/"), std::string()}) {
    EXPECT_ERROR(read_indexed(R"("a": ")" + shard + '"'), bad_checkpoint, "inside the folder");
  }
  EXPECT_ERROR(read_indexed(R"("a": "absent")"), not_found, "absent");
  EXPECT_ERROR(read_indexed(R"("a": "one", "b": "again")"), bad_checkpoint, "a is in both");
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(read_indexed(R"("a": "pipe")"), io, "not a regular file");
}

TEST_F(Safetensors, RefusesAnIndexPastItsLimits) {
  const auto map_of = [](int tensors, int shards) {
    std::string map;
    for (int i = 0; i < tensors; ++i)
      map += (i == 0 ? "\"" : ",\"") + std::to_string(i) + "\":\"" + std::to_string(i % shards) + '"';
    return map;
  };
  EXPECT_ERROR(read_indexed(map_of(4096, 4096)), not_found, "cannot open");
  EXPECT_ERROR(read_indexed(map_of(4097, 4097)), bad_checkpoint, "more than 4096 shards");
  EXPECT_ERROR(read_indexed(map_of(524289, 1)), bad_checkpoint, "more than 524288 tensors");
  for (const std::string& shard : {std::string(256, 'x'), std::string("1/2/3/4/5/6/7/8/9/x")})
    EXPECT_ERROR(read_indexed(R"("a": ")" + shard + '"'), bad_checkpoint, "255 bytes and 8 folders");
  fs::resize_file(folder.path() / kIndexFileName, 100'000'001);
  EXPECT_ERROR(read_safetensors_folder(folder.path()), bad_checkpoint, "index.json is over the limit");
}

TEST_F(Safetensors, RefusesJsonPastItsLimits) {
  const auto nested = [](int depth) {
    return R"({"\"[[": )" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_NO_THROW(JsonField::parse(nested(64), ""));
  EXPECT_ERROR(JsonField::parse(nested(65), ""), bad_checkpoint, "more than 64 levels");
  std::string many = R"({"__metadata__": [)";
  for (int i = 0; i < 1 << 21; ++i) many += "0,";
  EXPECT_ERROR(read(file_of(many + "0]}", "")), bad_checkpoint, "more than 2097152 values");
  const fs::path config = folder.write("config.json", "{}");
  fs::resize_file(config, (16 << 20) + 1);
  EXPECT_ERROR(JsonField::read(config), bad_checkpoint, "config.json is over the limit of 16.0 MiB");
}

TEST_F(Safetensors, FindsWeightsWithoutAUsableIndex) {
  EXPECT_ERROR(read_safetensors_folder(folder.path()), not_found, "no model.safetensors");
  folder.write("model-1.safetensors", one_tensor("a"));
  folder.write("model-2.safetensors", one_tensor("b"));
  EXPECT_EQ(read_safetensors_folder(folder.path()).size(), 2);
  folder.write(kSingleFileName, one_tensor("c"));
  EXPECT_EQ(read_indexed(R"("a": "model-1.safetensors")").count("c"), 1);
}

TEST_F(Safetensors, PassesOverTheIndexOfAnotherCheckpoint) {
  const char* stale = R"("x": "model-00001-of-00003.safetensors", "y": "model-00002-of-00003.safetensors")";
  folder.write("model-00001-of-00002.safetensors", one_tensor("a"));
  EXPECT_ERROR(read_indexed(stale), not_found, "model-00001-of-00003");
  folder.write("model-00002-of-00002.safetensors", one_tensor("b"));
  EXPECT_EQ(read_indexed(stale).count("b"), 1);
  folder.write("model-00001-of-00003.safetensors", one_tensor("x"));
  EXPECT_ERROR(read_indexed(stale), not_found, "model-00002-of-00003");
}

TEST_F(Safetensors, TakesOnlyTheFilesFromAnIndex) {
  folder.write("model-00001-of-00002.safetensors", one_tensor("a"));
  folder.write("model-00002-of-00002.safetensors", one_tensor("b"));
  const std::string swapped =
      R"("b": "model-00001-of-00002.safetensors", "x": "model-00002-of-00002.safetensors")";
  for (const std::string& map : {swapped, swapped + R"(, "y": "vision.safetensors")"}) {
    const Tensors tensors = read_indexed(map);
    EXPECT_EQ(tensors.size(), 2);
    EXPECT_EQ(tensors.at("b").file->path().filename(), "model-00002-of-00002.safetensors");
  }
  fs::remove(folder.path() / "model-00002-of-00002.safetensors");
  EXPECT_ERROR(read_indexed(swapped), not_found, "model-00002-of-00002");
}

TEST_F(Safetensors, ReadsRowsOfEachFloatType) {
  using namespace std::string_literals;
  const auto source =
      open(entry("b.weight", "BF16", "2, 1", "0, 4") + "," + entry("h.weight", "F16", "2, 1", "4, 8") + "," +
               entry("f.weight", "F32", "2, 1", "8, 16") + "," + entry("i.weight", "I8", "1, 1", "16, 17"),
           "\0\0\xc0\xbf"
           "\0\0\0\xbe"
           "\0\0\0\0\0\0\xc0\xbf"
           "\0"s,
           "{}");
  for (const char* name : {"b.weight", "h.weight", "f.weight"}) {
    float value = 0;
    read_floats(*source->matrix(name, {2, 1}, 0), 1, 1, &value);
    EXPECT_EQ(value, -1.5F) << name;
  }
  EXPECT_EQ(source->unused(), std::vector<std::string>{"i.weight"});
  EXPECT_ERROR(source->matrix("i.weight", {1, 1}, 0), unsupported, "i.weight has dtype I8");
  EXPECT_ERROR(source->matrix("b.weight", {1, 2}, 0), bad_checkpoint,
               "shape [2, 1], but config.json implies [1, 2]");
  EXPECT_ERROR(source->vector("b.bias", {2}, 0), bad_checkpoint, "b.bias is missing");

  const WeightPtr weight = source->matrix("f.weight", {2, 1}, 0);
  fs::resize_file(folder.path() / kSingleFileName, 8);
  EXPECT_ERROR(read_floats(*weight), io, "shrank");
}

TEST_F(Safetensors, ReadsAffineWeightsAsTheConfigDescribesThem) {
  using namespace std::string_literals;
  const std::string codes = entry("m.weight", "U32", "1, 3", "0, 12");
  const std::string entries = codes + "," + entry("m.scales", "BF16", "1, 1", "12, 14") + "," +
                              entry("m.biases", "BF16", "1, 1", "14, 16");
  // Code 10 crosses from the first word to the second. The scale is -2 and the offset 1.
  const std::string data =
      "\x03\0\0\x80\x01\0\0\0\0\0\0\0"
      "\0\xc0"
      "\x80\x3f"s;
  const auto matrix = [&](const char* config) {
    return open(entries, data, config)->matrix("m.weight", {1, 32}, 0);
  };
  std::vector<float> expected(32, 1);
  expected[0] = -5;
  expected[10] = -11;
  EXPECT_EQ(read_floats(*matrix(R"({"quantization": {"bits": 3, "group_size": 32}})")), expected);
  EXPECT_EQ(read_floats(*matrix(
                R"({"quantization": {"bits": 8, "group_size": 64, "m": {"bits": 3, "group_size": 32}}})")),
            expected);

  EXPECT_ERROR(matrix("{}"), bad_checkpoint, "no quantization");
  EXPECT_ERROR(matrix(R"({"quantization": {"bits": 3, "group_size": 32, "m": false}})"), bad_checkpoint,
               "no quantization");
  // Without an override, the shapes decide. With one, they have to agree.
  EXPECT_EQ(read_floats(*matrix(R"({"quantization": {"bits": 4, "group_size": 64}})")), expected);
  EXPECT_EQ(read_floats(*matrix(R"({"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4"}})")),
            expected);
  const auto overridden = [&](const std::string& settings) {
    return matrix((R"({"quantization": {"bits": 3, "group_size": 32, "m": )" + settings + "}}").c_str());
  };
  EXPECT_ERROR(overridden(R"({"bits": 4, "group_size": 32})"), bad_checkpoint, "implies [1, 4]");
  EXPECT_ERROR(overridden(R"({"bits": 3, "group_size": 64})"), bad_checkpoint, "groups of 64");
  EXPECT_ERROR(open(entries, data, R"({"quantization": {"bits": 4, "group_size": 32}})")
                   ->matrix("m.weight", {1, 64}, 0),
               bad_checkpoint, "implies [1, 2]");
  EXPECT_ERROR(matrix(R"({"quantization": {"bits": 7, "group_size": 32}})"), unsupported, "bits is 7");
  EXPECT_ERROR(matrix(R"({"quantization": {"bits": 4, "group_size": 32, "mode": "nvfp4"}})"), unsupported,
               "nvfp4 needs 16");
  EXPECT_ERROR(matrix(R"({"quantization": {"bits": 4, "group_size": 32, "mode": "nf4"}})"), unsupported,
               "nf4");
  EXPECT_ERROR(overridden(R"({"mode": "mxfp4"})"), bad_checkpoint, "m.scales has dtype BF16, expected U8");
  EXPECT_EQ(read_floats(*matrix(R"({"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4",
                                                     "m": {"bits": 3, "group_size": 32}}})")),
            expected);
  EXPECT_ERROR(matrix(R"({"quantization_config": {"quant_method": "hqq", "bits": 4, "group_size": 32}})"),
               unsupported, "hqq");
  EXPECT_ERROR(matrix(R"({"quantization_config": {"load_in_4bit": true}})"), unsupported, "load_in_4bit");
  EXPECT_ERROR(open(codes, data.substr(0, 12), "{}")->matrix("m.weight", {1, 32}, 0), bad_checkpoint,
               "m.scales is missing");
}

}  // namespace
}  // namespace ingot
