#include "ingot/quantize.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "checkpoint/stored_formats.hpp"
#include "checkpoint/writer.hpp"
#include "model/mlx_config.hpp"
#include "model/model.hpp"
#include "model/stored_tower.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCompanionBytes = size_t{256} << 20;

/// Copies what makes the model usable, and the terms that it comes under.
void copy_companions(const fs::path& source, const StagedFolder& folder) {
  std::vector<fs::path> names = {"tokenizer.json",
                                 "tokenizer_config.json",
                                 "tokenizer.model",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "vocab.json",
                                 "merges.txt",
                                 "chat_template.jinja",
                                 "chat_template.json",
                                 "generation_config.json",
                                 "preprocessor_config.json",
                                 "processor_config.json",
                                 "video_preprocessor_config.json",
                                 "LICENSE",
                                 "LICENSE.txt",
                                 "LICENSE.md",
                                 "NOTICE"};
  const fs::path templates = "additional_chat_templates";
  std::error_code error;
  for (fs::directory_iterator entry(source / templates, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(templates / entry->path().filename());
  }
  for (const fs::path& name : names) {
    // A file that is there but cannot be read, such as a broken link, must not go missing unnoticed.
    if (!fs::exists(fs::symlink_status(source / name, error)) || fs::is_directory(source / name, error))
      continue;
    folder.write(name, read_checkpoint_file(source / name, kMaxCompanionBytes));
  }
}

}  // namespace

void quantize(const fs::path& source, const fs::path& target, const QuantizeOptions& options,
              const Monitor& monitor) {
  if (!is_affine_bits(options.bits)) {
    fail(ErrorCode::invalid_argument, "bits must be 2, 3, 4, 5, 6 or 8, not {}", options.bits);
  }
  if (!is_affine_group(options.group_size)) {
    fail(ErrorCode::invalid_argument, "the group size must be 32, 64 or 128, not {}", options.group_size);
  }
  ModelDefinition model =
      open_model(source, {.quantize_bits = options.bits, .quantize_group = options.group_size});
  if (std::none_of(model.weights.begin(), model.weights.end(),
                   [](const NamedWeight& named) { return named.weight->format().affine(); })) {
    fail(ErrorCode::invalid_argument, "no matrix of {} has a width that groups of {} divide", source.string(),
         options.group_size);
  }
  const JsonObject config = JsonObject::read(source / "config.json");
  if (!model.plan.tower) keep_stored_tower(source, config, model);
  StagedFolder folder(target);
  copy_companions(source, folder);
  write_weights(folder, model.weights, monitor);
  // Last, so that nothing takes the staging folder of a killed process for a model.
  folder.write("config.json", mlx_config(config, model, {options.bits, options.group_size}));
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
  folder.commit();
}

}  // namespace ingot
