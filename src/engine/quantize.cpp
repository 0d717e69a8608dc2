#include "ingot/quantize.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "checkpoint/stored_formats.hpp"
#include "checkpoint/writer.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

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
    if (fs::is_regular_file(source / name, error)) folder.write(name, read_text_file(source / name));
  }
}

/// mlx-lm reads only the older spelling of the RoPE settings.
void respell_rope(Json& config) {
  Json rope = config.value("rope_parameters", Json());
  if (!rope.is_object() || !config.value("rope_scaling", Json()).empty()) return;
  if (rope["rope_theta"].is_number()) config["rope_theta"] = rope["rope_theta"];
  rope.erase("rope_theta");
  const Json type = rope.value("rope_type", rope.value("type", Json()));
  config["rope_scaling"] = type.is_null() || type == "default" ? Json() : rope;
  config.erase("rope_parameters");
}

std::string quantized_config(const fs::path& source, const ModelDefinition& model,
                             const QuantizeOptions& options) {
  Json config = JsonObject::read(source / "config.json").json();
  const Json settings = {{"group_size", options.group_size}, {"bits", options.bits}, {"mode", "affine"}};
  config["quantization"] = settings;
  config["quantization_config"] = settings;
  config["tie_word_embeddings"] = model.tied_head;  // mlx-lm's default is not that of transformers.
  respell_rope(config);
  return config.dump(2) + "\n";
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
  const ModelDefinition model =
      open_model(source, {.quantize_bits = options.bits, .quantize_group = options.group_size});
  const WeightSet weights{matrices_of(model.plan), model.vectors};
  if (std::none_of(weights.matrices.begin(), weights.matrices.end(),
                   [](const WeightPtr& weight) { return weight->format().quantized(); })) {
    fail(ErrorCode::invalid_argument, "no matrix of {} has a width that groups of {} divide", source.string(),
         options.group_size);
  }
  StagedFolder folder(target);
  write_weights(folder, weights, monitor);
  copy_companions(source, folder);
  // Last, so that nothing takes the staging folder of a killed process for a model.
  folder.write("config.json", quantized_config(source, model, options));
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
  folder.commit();
}

}  // namespace ingot
