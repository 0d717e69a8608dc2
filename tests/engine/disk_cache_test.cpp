// The prefix cache on disk, on each kind of cache and device. Each reply comes from a model of its own, which
// is destroyed right after it.
#include <fstream>
#include <set>

#include "base/folder.hpp"
#include "device/cpu/cpu_device.hpp"
#include "engine/fixtures.hpp"
#include "ingot/quantize.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

Engine engine_keeping(const TempFolder& cache,
                      EngineOptions options = {.device = DeviceKind::cpu, .threads = 2}) {
  options.cache_dir = cache.path();
  return Engine(options);
}

class DiskCacheTest : public TargetTest {
 protected:
  /// With `shifts`, another prompt has taken the first pages and slots.
  template <class Prompt>
  Reply ask_anew(const Prompt& prompt, bool shifts, KvType kv_type = KvType::automatic) const {
    const Model model =
        engine_keeping(cache, GetParam().engine_options())
            .load(GetParam().folder, {.kv_type = kv_type, .context_tokens = 1024, .max_running = 2});
    if (shifts) model.generate(some_tokens(20, 9), greedy(2)).collect();
    return model.generate(prompt, greedy(8)).collect();
  }

  const TempFolder cache;
};

INSTANTIATE_FOR(scheduling_targets(), DiskCacheTest);

TEST_P(DiskCacheTest, ARepeatResumesAtItsLastToken) {
  const std::vector<Token> prompt = some_tokens(150, 1);
  for (const KvType kv_type : {KvType::automatic, KvType::int8}) {
    const Reply cold = ask_anew(prompt, /*shifts=*/false, kv_type);
    const Reply warm = ask_anew(prompt, /*shifts=*/true, kv_type);
    EXPECT_EQ(cold.usage.cached_tokens, 0);
    EXPECT_EQ(warm.usage.cached_tokens, 149);
    expect_same(cold.tokens, warm.tokens);
  }
}

TEST_P(DiskCacheTest, AContinuationResumesAtTheEndOfTheReply) {
  std::vector<Token> prompt = some_tokens(135, 1);
  for (const Token token : ids_of(ask_anew(prompt, /*shifts=*/true).tokens)) prompt.push_back(token);
  for (const Token token : some_tokens(10, 2)) prompt.push_back(token);
  const Reply warm = ask_anew(prompt, /*shifts=*/false);
  EXPECT_EQ(warm.usage.cached_tokens, 135 + 7);
  expect_same(load({.context_tokens = 1024}).generate(prompt, greedy(8)).collect().tokens, warm.tokens);
}

class DiskCacheImageTest : public DiskCacheTest {};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DiskCacheImageTest);
INSTANTIATE_FOR(seeing_targets(), DiskCacheImageTest);

TEST_P(DiskCacheImageTest, OnlyTheSamePixelsResume) {
  const auto showing = [](const char* file) {
    std::string question;
    for (int i = 0; i < 20; ++i) question += "Is " + std::to_string(i) + " here? ";
    return Chat().add("user", question,
                      {Image::load(std::filesystem::path("tests/fixtures/qwen3_vl") / file)});
  };
  const Reply cold = ask_anew(showing("one_image_0.png"), /*shifts=*/false);
  EXPECT_EQ(ask_anew(showing("other_pixels_0.png"), /*shifts=*/false).usage.cached_tokens, 0);
  const Reply warm = ask_anew(showing("one_image_0.png"), /*shifts=*/true);
  const Model in_memory = load({.context_tokens = 1024});
  const auto repeat = [&] { return in_memory.generate(showing("one_image_0.png"), greedy(1)).collect(); };
  repeat();
  EXPECT_EQ(warm.usage.cached_tokens, repeat().usage.cached_tokens);
  EXPECT_GT(warm.usage.cached_tokens, 100);
  expect_same(cold.tokens, warm.tokens);
}

class DiskCacheDeviceTest : public DiskCacheTest {};

std::vector<Target> llama_targets() {
  std::vector<Target> targets = targets_in(kLlama.parent_path());
  std::erase_if(targets, [](const Target& target) { return target.folder != kLlama; });
  return targets;
}

INSTANTIATE_FOR(llama_targets(), DiskCacheDeviceTest);

TEST_P(DiskCacheDeviceTest, OnlyTheSameArithmeticResumes) {
  const std::vector<Token> prompt = some_tokens(100, 1);
  EngineOptions other{.device = DeviceKind::cpu, .threads = 1};
  if (GetParam().deterministic) other.device = GetParam().device;
  engine_keeping(cache, other).load(kLlama).generate(prompt, greedy(1)).collect();
  EXPECT_EQ(ask_anew(prompt, /*shifts=*/false).usage.cached_tokens,
            GetParam().device == DeviceKind::cpu ? 99 : 0);
}

TEST(DiskCacheIdentity, EachInstructionSetHasItsOwn) {
  std::set<std::string> seen;
  for (const std::string& set : cpu_instruction_sets())
    EXPECT_TRUE(seen.insert(make_cpu_device(1, set)->arithmetic()).second) << set;
}

class DiskCacheIdentityTest : public testing::Test {
 protected:
  DiskCacheIdentityTest() {
    std::filesystem::copy("tests/fixtures/qwen3", model);
    std::filesystem::copy("tests/adapters/qwen3", adapter);
  }

  int cached_with(const LoadOptions& options, const char* adapter_name = "", const char* scope = "") const {
    const GenerateOptions generating{.max_tokens = 1, .cache_scope = scope, .adapter = adapter_name};
    return engine_keeping(cache)
        .load(model, options)
        .generate(some_tokens(100, 1), generating)
        .collect()
        .usage.cached_tokens;
  }

  /// Changes a byte, and neither the file's size nor its date.
  static void alter(const std::filesystem::path& file) {
    const auto written = std::filesystem::last_write_time(file);
    std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = stream.seekg(-2, std::ios::end).get();
    stream.seekp(-2, std::ios::end).put(static_cast<char>(byte ^ 1)).flush();
    std::filesystem::last_write_time(file, written);
  }

  const TempFolder cache;
  const TempFolder files;
  const std::filesystem::path model = files.path() / "model";
  const std::filesystem::path adapter = files.path() / "adapter";
};

TEST_F(DiskCacheIdentityTest, OptionsCountOnlyIfTheyChangeTheValues) {
  for (const int expected : {0, 99}) {
    EXPECT_EQ(cached_with({}), expected);
    EXPECT_EQ(cached_with({}, "", "alice"), expected);
    EXPECT_EQ(cached_with({.quantize = Quantization::int4}), expected);
    EXPECT_EQ(cached_with({.quantize = Quantization::int8}), expected);
    EXPECT_EQ(cached_with({.kv_type = KvType::int8}), expected);
    EXPECT_EQ(cached_with({.random_weights = true}), expected);
  }
  EXPECT_EQ(cached_with({.context_tokens = 200, .max_running = 3, .speculate = false}), 99);
  EXPECT_EQ(cached_with({.draft = model}), 99);
}

TEST_F(DiskCacheIdentityTest, ChangedFilesMakeOlderEntriesMisses) {
  EXPECT_EQ(cached_with({}), 0);
  alter(model / "model.safetensors");
  EXPECT_EQ(cached_with({}), 0);
  std::ofstream(model / "config.json", std::ios::app) << "\n";
  EXPECT_EQ(cached_with({}), 0);
  EXPECT_EQ(cached_with({}), 99);
}

TEST_F(DiskCacheIdentityTest, AnAdapterIsKnownByItsFilesAndNotItsName) {
  const std::filesystem::path other = "tests/adapters/qwen3_head";
  const LoadOptions both{.adapters = {{"a", adapter}, {"b", other}}};
  for (const int expected : {0, 99}) {
    for (const char* name : {"", "a", "b"}) EXPECT_EQ(cached_with(both, name), expected) << name;
  }
  EXPECT_EQ(cached_with({.adapters = {{"a", other}, {"b", adapter}}}, "a"), 0);
  alter(adapter / "adapter_model.safetensors");
  EXPECT_EQ(cached_with(both, "a"), 0);
}

TEST_F(DiskCacheIdentityTest, ADraftModelHasEntriesOfItsOwn) {
  const auto entries = [&] { return list_folder(cache.path() / "ingot-prefixes").size(); };
  const auto reply_with = [&](const std::filesystem::path& draft) {
    return engine_keeping(cache)
        .load(model, {.draft = draft})
        .generate(some_tokens(100, 1), greedy(40))
        .collect();
  };
  const Reply alone = reply_with({});
  const size_t before = entries();
  quantize(model, files.path() / "draft", {.bits = 4});
  const auto drafted = [&] { return ids_of(reply_with(files.path() / "draft").tokens); };
  // A reply does not wait for the draft model's search of the disk, so it may end before that model has run.
  for (int round = 0; round < 100 && entries() == before; ++round) EXPECT_EQ(drafted(), ids_of(alone.tokens));
  EXPECT_GT(entries(), before);
  EXPECT_EQ(drafted(), ids_of(alone.tokens));
}

TEST_F(DiskCacheIdentityTest, ASizeThatHoldsNoPrefixIsRefusedAndRemovesNothing) {
  EXPECT_EQ(cached_with({}), 0);
  EXPECT_ERROR(engine_keeping(cache, {.device = DeviceKind::cpu, .cache_dir_bytes = 16}).load(model),
               ErrorCode::invalid_argument, "too small");
  EXPECT_EQ(cached_with({}), 99);
}

TEST(DiskCacheOptions, ASizeNeedsAFolder) {
  EXPECT_ERROR(Engine({.cache_dir_bytes = 1 << 20}), ErrorCode::invalid_argument, "but no folder");
  EXPECT_ERROR(Engine({.cache_dir = "unused", .cache_dir_bytes = -1}), ErrorCode::invalid_argument,
               "cache_dir_bytes");
}

}  // namespace
}  // namespace ingot
