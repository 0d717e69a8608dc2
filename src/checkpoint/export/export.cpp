#include "checkpoint/export/export.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/gguf/gguf_checkpoint.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The names of the files whose contents the copy holds in another form. Refuses weights outside `bounds`.
std::set<fs::path> check_sources(const fs::path& source, const LinkBounds& bounds) {
  std::set<fs::path> files;
  for (const auto& [name, tensor] : read_safetensors_folder(source)) files.insert(tensor.file->path());
  std::set<fs::path> names{kConfigFileName, kIndexFileName};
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

}  // namespace

void export_checkpoint(const fs::path& source, const fs::path& target,
                       const std::function<ExportedModel(const Checkpoint&)>& convert,
                       const std::optional<Omissions>& on_hub, const Monitor& monitor) {
  if (gguf::find_model(source)) {
    fail(ErrorCode::unsupported,
         "{} is GGUF, which runs as it is; to write a quantized copy, start from the safetensors",
         source.string());
  }
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(source);
  CheckpointWatch watch;
  checkpoint->add_files_to(watch);
  const LinkBounds bounds(source);
  // Other files that lie outside are left out, but without these there is no model.
  for (const char* name : {kConfigFileName, kIndexFileName, kTokenizerFileName}) bounds.check(source / name);
  if (!fs::exists(source / kTokenizerFileName)) bounds.check(source / kTekkenFileName);
  const ExportedModel model = convert(*checkpoint);
  auto [companions, omissions] = find_companions(source, bounds, check_sources(source, bounds));

  StagedFolder folder(target);
  for (const auto& [name, file] : companions) {
    if (model.copies.in_side_files.contains(name.string())) {
      omissions["the shards hold such tensors too, and theirs are kept"].insert(name.string());
      continue;
    }
    watch.add(source / name);
    copy_companion(name, file, folder, monitor.cancel);
  }
  write_weights(folder, model.weights, monitor, kShardBytes, model.copies);
  watch.check_unchanged();
  // Last, so that nothing takes the staging folder of a killed process for a model.
  folder.write(kConfigFileName, model.config);

  omissions.insert(model.omissions.begin(), model.omissions.end());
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

}  // namespace ingot
