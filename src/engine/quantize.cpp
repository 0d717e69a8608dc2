#include "ingot/quantize.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "hub/model_source.hpp"
#include "hub/snapshot.hpp"
#include "model/export/mlx_layout.hpp"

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

ExportedModel convert(const Checkpoint& checkpoint, const QuantizeOptions& options) {
  const ModelDefinition original = open_model(checkpoint);
  if (original.encoder) {
    fail(ErrorCode::unsupported, "{} is an encoder, which can only be quantized as it loads, with --quantize",
         checkpoint.name());
  }
  if (const auto& types = original.stored_types; !types.empty()) {
    fail(ErrorCode::invalid_argument,
         "{} is already quantized, to {}; use it as it is, or start from float safetensors",
         checkpoint.name(), types.begin()->second);
  }
  const ModelDefinition model =
      open_model(checkpoint, {.quantize_bits = options.bits, .quantize_group = options.group_size});
  ExportedModel exported = mlx_layout(checkpoint.config(), model, {options.bits, options.group_size});
  const auto is_affine = [](const NamedWeight& named) { return named.weight->format().affine(); };
  if (std::none_of(exported.weights.begin(), exported.weights.end(), is_affine)) {
    fail(ErrorCode::invalid_argument, "no matrix of {} has a width that groups of {} divide",
         checkpoint.name(), options.group_size);
  }
  return exported;
}

void write_copy(const fs::path& source, const fs::path& target, const QuantizeOptions& options,
                const std::optional<Omissions>& on_hub, const Monitor& monitor) {
  export_checkpoint(
      source, target, [&](const Checkpoint& checkpoint) { return convert(checkpoint, options); }, on_hub,
      monitor);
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
  const ModelSource source(model, hub, monitor);
  if (source.is_gguf()) {
    fail(ErrorCode::unsupported,
         "{} is GGUF, which runs as it is; to write a quantized copy, start from the safetensors", model);
  }
  if (source.pending() != nullptr) convert(*source.open(), options);  // A refusal comes before the download.
  const fs::path folder = source.fetch();
  std::optional<Omissions> on_hub;
  if (source.id()) on_hub = fetch_companions(*source.id(), folder, hub, monitor);
  write_copy(folder, target, options, on_hub, monitor);
}

}  // namespace ingot
