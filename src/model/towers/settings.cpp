#include <climits>
#include <cmath>

#include "base/fail.hpp"
#include "model/layers/rope.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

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

PatchShape checked_patch_shape(PatchShape shape, const JsonField& level, const std::string& key) {
  if (shape.token_pixels() <= kMaxTokenPixels && shape.block <= kMaxPatchBlock) return shape;
  level.refuse(ErrorCode::unsupported, key,
               fmt::format("it makes a token over {} pixels wide, or over {} patches", kMaxTokenPixels,
                           kMaxPatchBlock));
}

PatchShape read_patch_shape(const JsonField& vision, const std::string& block_key, int usual_block) {
  vision.refuse_null({"patch_size", block_key, "rms_norm_eps"});
  const PatchShape shape{vision.integer("patch_size", 1, kMaxPatchPixels).value_or(16),
                         vision.integer(block_key, 1, kMaxPatchBlock).value_or(usual_block)};
  return checked_patch_shape(shape, vision, "patch_size");
}

Resampling read_filter(const JsonField& processor, Resampling absent) {
  processor.refuse_null({"do_resize"});
  if (!processor.flag("do_resize").value_or(true))
    processor.refuse(ErrorCode::unsupported, "do_resize", "images must be resized");
  const auto filter =
      static_cast<Resampling>(processor.integer("resample", 0, 5).value_or(static_cast<int>(absent)));
  if (filter >= Resampling::lanczos && filter <= Resampling::bicubic) return filter;
  processor.refuse(ErrorCode::unsupported, "resample",
                   "only 1, 2 and 3 are supported: Lanczos, bilinear and bicubic");
}

op::Patches read_pixel_scaling(const JsonField& processor, const PixelDefaults& defaults) {
  processor.refuse_null({"do_normalize", "do_rescale"});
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

void expect_three_channels(const JsonField& vision, const std::string& key) {
  if (vision.integer(key, 0, INT_MAX).value_or(3) != 3)
    vision.refuse(ErrorCode::unsupported, key, "only 3 is supported");
}

op::PatchAttention unrotated_patch_attention(const JsonField& vision, int heads, int head_size,
                                             const std::string& size_key) {
  if (head_size == 0 || head_size % 4 != 0) {
    vision.refuse(ErrorCode::unsupported, size_key,
                  fmt::format("the size of a head must be a multiple of 4, not {}", head_size));
  }
  return {.heads = heads, .head_size = head_size, .frequencies = std::vector<float>(head_size / 4)};
}

op::PatchAttention read_patch_attention(const JsonField& vision, int heads, int head_size,
                                        const std::string& size_key, double default_theta) {
  op::PatchAttention attention = unrotated_patch_attention(vision, heads, head_size, size_key);
  attention.frequencies = read_axial_frequencies(vision, head_size, default_theta);
  return attention;
}

Token read_token(const JsonField& config, const std::string& key, Token absent, const ModelSpec& decoder) {
  const int last = decoder.embedding->rows() - 1;
  return absent <= last && !config[key] ? absent : config[key].integer(0, last);
}

}  // namespace ingot
