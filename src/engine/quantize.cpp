#include "ingot/quantize.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/export/companions.hpp"
#include "checkpoint/export/writer.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "hub/snapshot.hpp"
#include "model/mlx_config.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

void check_format(const QuantizeOptions& options) {
  if (!is_affine_bits(options.bits)) {
    fail(ErrorCode::invalid_argument, "bits must be 2, 3, 4, 5, 6 or 8, not {}", options.bits);
  }
  if (!is_affine_group(options.group_size)) {
    fail(ErrorCode::invalid_argument, "the group size must be 32, 64 or 128, not {}", options.group_size);
  }
}

/// The names of the files whose contents the copy holds in another form. Refuses weights outside `bounds`.
std::set<fs::path> check_sources(const fs::path& source, const LinkBounds& bounds) {
  std::set<fs::path> files;
  for (const auto& [name, tensor] : read_safetensors_folder(source)) files.insert(tensor.file->path());
  std::set<fs::path> names{"config.json", kIndexFileName};
  for (const fs::path& file : files) {
    bounds.check(file);
    names.insert(file.lexically_relative(source / ""));
  }
  return names;
}

void copy_companion(const fs::path& name, const fs::path& file, const StagedFolder& folder,
                    const CancelToken& cancel) {
  const File source(file, File::Mode::read);
  // Python's JSON parser refuses a byte order mark, and a template would print it.
  if (name.extension() == ".json" || name.extension() == ".jinja") {
    folder.write(name, read_checkpoint_file(file, source.size()));
  } else {
    folder.copy(name, source, cancel);
  }
}

void note_omissions(const Omissions& omissions, const Monitor& monitor) {
  for (const auto& [reason, names] : omissions) {
    std::string list;
    for (const std::string& name : names) list += (list.empty() ? "" : ", ") + printable(name);
    notify(monitor, "left out of the copy ({}): {}", reason, list);
  }
}

/// `on_hub` is what the model has on the hub and `source` lacks, if the hub was meant.
void write_copy(const fs::path& source, const fs::path& target, const QuantizeOptions& options,
                const std::optional<Omissions>& on_hub, const Monitor& monitor) {
  CheckpointWatch watch;
  watch.add_checkpoint(source);
  const LinkBounds bounds(source);
  // Other files that lie outside are left out, but without these there is no model.
  for (const char* name : {"config.json", kIndexFileName, "tokenizer.json"}) bounds.check(source / name);
  const ModelDefinition model =
      open_model(source, {.quantize_bits = options.bits, .quantize_group = options.group_size});
  if (std::none_of(model.weights.begin(), model.weights.end(),
                   [](const NamedWeight& named) { return named.weight->format().affine(); })) {
    fail(ErrorCode::invalid_argument, "no matrix of {} has a width that groups of {} divide", source.string(),
         options.group_size);
  }
  auto [companions, omissions] = find_companions(source, bounds, check_sources(source, bounds));
  const JsonObject config = JsonObject::read(source / "config.json");
  const KeptTensors kept = keep_other_tensors(config, model);

  StagedFolder folder(target);
  for (const auto& [name, file] : companions) {
    if (kept.copies.in_side_files.contains(name.string())) {
      omissions["the shards hold such tensors too, and theirs are kept"].insert(name.string());
      continue;
    }
    watch.add(source / name);
    copy_companion(name, file, folder, monitor.cancel);
  }
  write_weights(folder, model.weights, monitor, kShardBytes, kept.copies);
  watch.check_unchanged();
  // Last, so that nothing takes the staging folder of a killed process for a model.
  folder.write("config.json", mlx_config(config, model, {options.bits, options.group_size}, kept));

  for (const std::string& name : kept.copies_of_embedding) omissions["a copy of the embedding"].insert(name);
  for (const auto& [reason, names] : on_hub.value_or(Omissions()))
    omissions[reason].insert(names.begin(), names.end());
  note_omissions(omissions, monitor);
  const auto is_terms = [](const auto& companion) { return holds_terms(companion.first); };
  if (!on_hub && bounds.is_hub_snapshot() && std::none_of(companions.begin(), companions.end(), is_terms)) {
    notify(
        monitor,
        "the copy has no licence or model card, as the cache holds none: give the model's id to fetch them");
  }
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
  folder.commit();
}

}  // namespace

void quantize(const fs::path& source, const fs::path& target, const QuantizeOptions& options,
              const Monitor& monitor) {
  check_format(options);
  write_copy(source, target, options, std::nullopt, monitor);
}

void quantize(std::string_view model, const HubOptions& hub, const fs::path& target,
              const QuantizeOptions& options, const Monitor& monitor) {
  check_format(options);
  const fs::path source = locate(model, hub, monitor);
  std::optional<Omissions> on_hub;
  if (const std::optional<ModelId> id = ModelId::parse(model); id && source != model)
    on_hub = fetch_companions(*id, source, hub, monitor);
  write_copy(source, target, options, on_hub, monitor);
}

}  // namespace ingot
