#include <cmath>

#include "base/fail.hpp"
#include "model/layers/rope.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

constexpr int kBicubic = 3;  // as PIL numbers its filters
constexpr int kMaxPatchPixels = 64;
constexpr int kMaxPatchBlock = 8;
constexpr int kMaxTokenPixels = 128;  // along its side, so that a resized picture stays small
constexpr double kLeastDeviation = 1e-3;
constexpr double kMostMean = 1e3;

std::array<double, 3> read_channels(const JsonField& processor, const std::string& key,
                                    const std::array<double, 3>& absent) {
  const std::optional<std::vector<double>> values = processor.numbers(key);
  if (!values) return absent;
  if (values->size() != 1 && values->size() != 3) {
    processor.refuse(ErrorCode::bad_checkpoint, key, "it must have a number for each of three channels");
  }
  return {values->front(), (*values)[values->size() / 2], values->back()};
}

}  // namespace

PatchShape read_patch_shape(const JsonField& vision, const std::string& block_key, int usual_block) {
  vision.refuse_null({"patch_size", block_key, "rms_norm_eps"});
  const PatchShape shape{vision.integer("patch_size", 1, kMaxPatchPixels).value_or(16),
                         vision.integer(block_key, 1, kMaxPatchBlock).value_or(usual_block)};
  if (shape.token_pixels() > kMaxTokenPixels) {
    vision.refuse(ErrorCode::unsupported, "patch_size",
                  fmt::format("with {} it makes a token over {} pixels wide", block_key, kMaxTokenPixels));
  }
  return shape;
}

op::Patches read_pixel_scaling(const JsonField& processor, const PixelDefaults& defaults) {
  processor.refuse_null({"do_normalize", "do_rescale", "do_resize"});
  const bool resizes = processor.flag("do_resize").value_or(true);
  if (!resizes || processor.integer("resample", 0, 5).value_or(kBicubic) != kBicubic) {
    processor.refuse(ErrorCode::unsupported, resizes ? "resample" : "do_resize",
                     "only a bicubic resize is supported");
  }
  const bool normalize = processor.flag("do_normalize").value_or(defaults.normalize);
  const auto mean = normalize ? read_channels(processor, "image_mean", defaults.mean) : PixelDefaults().mean;
  const auto deviation =
      normalize ? read_channels(processor, "image_std", defaults.deviation) : PixelDefaults().deviation;
  const double factor = processor.flag("do_rescale").value_or(true)
                            ? processor.number("rescale_factor", 0, 1).value_or(1.0 / 255)
                            : 1;
  op::Patches patches;
  for (int channel = 0; channel < 3; ++channel) {
    if (deviation[channel] < kLeastDeviation) {
      processor.refuse(ErrorCode::bad_checkpoint, "image_std",
                       fmt::format("it must be at least {}", kLeastDeviation));
    }
    if (std::abs(mean[channel]) > kMostMean) {
      processor.refuse(ErrorCode::bad_checkpoint, "image_mean",
                       fmt::format("it must be within {} of 0", kMostMean));
    }
    patches.scale[channel] = static_cast<float>(factor / deviation[channel]);
    patches.offset[channel] = static_cast<float>(-mean[channel] / deviation[channel]);
  }
  return patches;
}

void expect_as_in_tower(const JsonField& processor, const std::string& key, int absent, int value) {
  if (processor.integer(key, 1, kMaxPatchPixels).value_or(absent) == value) return;
  processor.refuse(ErrorCode::bad_checkpoint, key, fmt::format("config.json has {} for the tower", value));
}

void expect_gelu_tanh(const JsonField& vision, const std::string& key) {
  const std::string usual = "gelu_pytorch_tanh";
  vision.refuse_null({key});
  if (vision.text(key).value_or(usual) == usual) return;
  vision.refuse(ErrorCode::unsupported, key, fmt::format("only {} is supported", usual));
}

op::PatchAttention read_patch_attention(const JsonField& vision, int heads, int head_size,
                                        const std::string& size_key, double default_theta) {
  if (head_size == 0 || head_size % 4 != 0) {
    vision.refuse(ErrorCode::unsupported, size_key,
                  fmt::format("the size of a head must be a multiple of 4, not {}", head_size));
  }
  return {.heads = heads,
          .head_size = head_size,
          .frequencies = read_axial_frequencies(vision, head_size, default_theta)};
}

Token read_token(const JsonField& config, const std::string& key, Token absent, const ModelSpec& decoder) {
  const int last = decoder.embedding->rows() - 1;
  return absent <= last && !config[key] ? absent : config[key].integer(0, last);
}

}  // namespace ingot
