// A checkpoint that changes while it is loaded or quantized.
#include <fstream>
#include <utility>

#include "engine/fixtures.hpp"
#include "ingot/quantize.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

using Change = void (*)(const fs::path& file);

constexpr const char* kShard = "model-00002-of-00002.safetensors";

/// Leaves the file's size as it is.
void overwrite(const fs::path& file) {
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(-2, std::ios::end) << "}\n";
}

/// As `rsync --inplace --times` does.
void overwrite_and_backdate(const fs::path& file) {
  const fs::file_time_type written = fs::last_write_time(file);
  overwrite(file);
  fs::last_write_time(file, written);
}

void replace(const fs::path& file) {
  const fs::path other = file.string() + ".new";
  fs::copy_file(file, other);
  fs::rename(other, file);
}

void change_permissions_and_links(const fs::path& file) {
  fs::permissions(file, fs::perms::owner_read);
  fs::create_hard_link(file, file.string() + ".backup");
}

class ChangingFiles : public testing::Test {
 protected:
  /// Makes a new copy of a model, and changes one of its files once the work has begun.
  Monitor changing(const char* name, Change change) const {
    fs::remove_all(model);
    fs::copy(kLlama, model);
    return {[file = model / name, change, done = std::make_shared<bool>()](const Progress&) {
      if (!std::exchange(*done, true)) change(file);
    }};
  }

  const TempFolder parent;
  const fs::path model = parent.path() / "model";
  const fs::path out = parent.path() / "out";
};

TEST_F(ChangingFiles, FailALoadOrACopyByName) {
  const Change remove = [](const fs::path& file) { fs::remove(file); };
  const Change create = [](const fs::path& file) { std::ofstream(file) << "{{ messages }}"; };
  const std::vector<std::pair<const char*, Change>> cases = {{kShard, overwrite},
                                                             {kShard, overwrite_and_backdate},
                                                             {kShard, replace},
                                                             {kShard, remove},
                                                             {"config.json", overwrite},
                                                             {"tokenizer.json", replace},
                                                             {"chat_template.jinja", create}};
  const Engine engine = cpu_engine();
  for (const auto& [name, change] : cases) {
    const std::string message = std::string(name) + " changed";
    EXPECT_ERROR(engine.load(model, {}, changing(name, change)), ErrorCode::io, message);
    EXPECT_ERROR(quantize(model, out, {}, changing(name, change)), ErrorCode::io, message);
    EXPECT_FALSE(fs::exists(out));
  }
}

TEST_F(ChangingFiles, OfADraftModelFailTheLoad) {
  EXPECT_ERROR(cpu_engine().load(kLlama, {.draft = model}, changing(kShard, overwrite)), ErrorCode::io,
               std::string(kShard) + " changed");
}

TEST_F(ChangingFiles, AreNotThoseWhoseContentsStay) {
  EXPECT_NO_THROW(cpu_engine().load(model, {}, changing(kShard, change_permissions_and_links)));
  const Change create = [](const fs::path& file) { std::ofstream(file) << "a log"; };
  EXPECT_NO_THROW(cpu_engine().load(model, {}, changing("train.log", create)));
}

}  // namespace
}  // namespace ingot
