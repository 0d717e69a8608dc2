// Every quantized type is read in groups of 32 values, each with a scale and an offset in f16:
//
//   Q4_0 Q4_1 Q4_K Q5_0 Q5_1 Q5_K Q8_0   the same codes
//   IQ4_NL IQ4_XS                        8 bits, which hold their table's values exactly
//   Q2_K Q3_K Q6_K                       8 bits, rounded: these have a scale for every 16 values
#include "checkpoint/gguf/blocks.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/encodings.hpp"
#include "base/fail.hpp"

namespace ingot::gguf {
namespace {

constexpr int kGroup = 32;
using Codes = std::array<uint8_t, kGroup>;

/// Value i is `codes[i] * scale + offset`.
struct Group {
  Codes codes;
  float scale;
  float offset;
};

float half_at(const uint8_t* bytes) {
  return f16_to_float(static_cast<uint16_t>(bytes[0] | bytes[1] << 8));
}

/// One code from each of 32 bytes: `bits` wide, and starting at bit `shift`.
Codes bits_of_each(const uint8_t* bytes, int shift, int bits) {
  Codes codes;
  for (int i = 0; i < kGroup; ++i) codes[i] = bytes[i] >> shift & ((1 << bits) - 1);
  return codes;
}

/// The low halves of 16 bytes, and then the high ones.
Codes nibbles_of(const uint8_t* bytes) {
  Codes codes;
  for (int i = 0; i < kGroup / 2; ++i) codes[i] = bytes[i] & 15;
  for (int i = 0; i < kGroup / 2; ++i) codes[kGroup / 2 + i] = bytes[i] >> 4;
  return codes;
}

/// Bit i of a word of four bytes.
Codes flags_of(const uint8_t* bytes) {
  Codes codes;
  for (int i = 0; i < kGroup; ++i) codes[i] = bytes[i / 8] >> i % 8 & 1;
  return codes;
}

Codes joined(Codes low, const Codes& high, int low_bits) {
  for (int i = 0; i < kGroup; ++i) low[i] |= high[i] << low_bits;
  return low;
}

/// `zero` is a power of two, so the offset stays exact however the scale is rounded later.
Group centred(const Codes& codes, float scale, float zero) {
  return {codes, scale, -zero * scale};
}

float rounded_to_f16(float value) {
  return f16_to_float(float_to_f16(value));
}

/// From two halves of `codes[i] * scale - minimum`. The value that lies furthest from 0 gets the lowest code,
/// so that a half whose own codes start there stays exact.
Group widened(const Codes& codes, const std::array<float, 2>& scales, const std::array<float, 2>& minimums) {
  constexpr int kHalf = kGroup / 2;
  float extreme = 0;
  for (int half = 0; half < 2; ++half) {
    uint8_t least = 255;
    uint8_t most = 0;
    for (int i = half * kHalf; i < (half + 1) * kHalf; ++i) {
      least = std::min(least, codes[i]);
      most = std::max(most, codes[i]);
    }
    for (const uint8_t code : {least, most}) {
      const float value = static_cast<float>(code) * scales[half] - minimums[half];
      if (!(std::abs(value) <= std::abs(extreme))) extreme = value;
    }
  }
  const float scale = rounded_to_f16(extreme / -128);
  Codes wide;
  for (int half = 0; half < 2; ++half) {
    const float slope = scale != 0 ? scales[half] / scale : 0;
    const float start = 128.5F - (scale != 0 ? minimums[half] / scale : 0);
    for (int i = half * kHalf; i < (half + 1) * kHalf; ++i) {
      const float place = static_cast<float>(codes[i]) * slope + start;
      const float raised = place > 0 ? place : 0;  // NaN too
      wide[i] = static_cast<uint8_t>(static_cast<int>(raised < 255 ? raised : 255));
    }
  }
  return centred(wide, scale, 128);
}

Group through_table(const uint8_t* bytes, float scale) {
  constexpr std::array<int8_t, 16> kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};
  Codes codes = nibbles_of(bytes);
  for (uint8_t& code : codes) code = static_cast<uint8_t>(kLevels[code] + 128);
  return centred(codes, rounded_to_f16(scale), 128);
}

/// For Q4_K and Q5_K, whose blocks start with two f16 factors and eight pairs of 6-bit numbers. The last four
/// pairs keep their top bits in those of the first four.
Group with_k_scales(const Codes& codes, const uint8_t* block, int group) {
  const auto six_bits = [&](int which) {
    const uint8_t first = block[4 + 4 * which + group % 4];
    return static_cast<float>(group < 4 ? first & 63
                                        : (block[8 + group] >> 4 * which & 15) | first >> 6 << 4);
  };
  return {codes, half_at(block) * six_bits(0), -half_at(block + 2) * six_bits(1)};
}

// Each of these gives one group of a block.

Group q4_0(const uint8_t* block, int /*group*/) {
  return centred(nibbles_of(block + 2), half_at(block), 8);
}

Group q4_1(const uint8_t* block, int /*group*/) {
  return {nibbles_of(block + 4), half_at(block), half_at(block + 2)};
}

Group q5_0(const uint8_t* block, int /*group*/) {
  return centred(joined(nibbles_of(block + 6), flags_of(block + 2), 4), half_at(block), 16);
}

Group q5_1(const uint8_t* block, int /*group*/) {
  return {joined(nibbles_of(block + 8), flags_of(block + 4), 4), half_at(block), half_at(block + 2)};
}

Group q8_0(const uint8_t* block, int /*group*/) {
  Codes codes;
  for (int i = 0; i < kGroup; ++i) codes[i] = block[2 + i] ^ 128;
  return centred(codes, half_at(block), 128);
}

Group q2_k(const uint8_t* block, int group) {
  std::array<float, 2> scales;
  std::array<float, 2> minimums;
  for (int half = 0; half < 2; ++half) {
    scales[half] = half_at(block + 80) * static_cast<float>(block[2 * group + half] & 15);
    minimums[half] = half_at(block + 82) * static_cast<float>(block[2 * group + half] >> 4);
  }
  return widened(bits_of_each(block + 16 + group / 4 * kGroup, group % 4 * 2, 2), scales, minimums);
}

Group q3_k(const uint8_t* block, int group) {
  std::array<float, 2> scales;
  for (int half = 0; half < 2; ++half) {
    const int index = 2 * group + half;
    const int low = block[96 + index % 8] >> index / 8 * 4 & 15;
    const int high = block[104 + index % 4] >> index / 4 * 2 & 3;
    scales[half] = half_at(block + 108) * static_cast<float>((low | high << 4) - 32);
  }
  const Codes low = bits_of_each(block + 32 + group / 4 * kGroup, group % 4 * 2, 2);
  return widened(joined(low, bits_of_each(block, group, 1), 2), scales, {4 * scales[0], 4 * scales[1]});
}

Group q4_k(const uint8_t* block, int group) {
  return with_k_scales(bits_of_each(block + 16 + group / 2 * kGroup, group % 2 * 4, 4), block, group);
}

Group q5_k(const uint8_t* block, int group) {
  const Codes low = bits_of_each(block + 48 + group / 2 * kGroup, group % 2 * 4, 4);
  return with_k_scales(joined(low, bits_of_each(block + 16, group, 1), 4), block, group);
}

Group q6_k(const uint8_t* block, int group) {
  std::array<float, 2> scales;
  for (int half = 0; half < 2; ++half)
    scales[half] =
        half_at(block + 208) * static_cast<float>(static_cast<int8_t>(block[192 + 2 * group + half]));
  const Codes low = bits_of_each(block + (group / 4 * 2 + group % 2) * kGroup, group / 2 % 2 * 4, 4);
  const Codes high = bits_of_each(block + 128 + group / 4 * kGroup, group % 4 * 2, 2);
  return widened(joined(low, high, 4), scales, {32 * scales[0], 32 * scales[1]});
}

Group iq4_nl(const uint8_t* block, int /*group*/) {
  return through_table(block + 2, half_at(block));
}

Group iq4_xs(const uint8_t* block, int group) {
  const int low = block[4 + group / 2] >> group % 2 * 4 & 15;
  const int high = block[2 + group / 4] >> group % 4 * 2 & 3;
  return through_table(block + 8 + group * kGroup / 2,
                       half_at(block) * static_cast<float>((low | high << 4) - 32));
}

/// The inverse of `unpack_codes`. Eight codes at a time close up in pairs, then fours, then all.
template <int Bits>
void pack_group(const Codes& codes, std::byte* stream) {
  for (int i = 0; i < kGroup / 8; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, &codes[8 * i], 8);
    word = (word & 0x00ff00ff00ff00ff) | (word & 0xff00ff00ff00ff00) >> (8 - Bits);
    word = (word & 0x0000ffff0000ffff) | (word & 0xffff0000ffff0000) >> (16 - 2 * Bits);
    word = (word & 0x00000000ffffffff) | (word & 0xffffffff00000000) >> (32 - 4 * Bits);
    std::memcpy(stream + i * Bits, &word, Bits);
  }
}

template <int Values, int Bytes, int Bits, Group (*Read)(const uint8_t*, int)>
void convert_to_affine(const uint8_t* blocks, int64_t count, WeightRows& out) {
  constexpr int kGroups = Values / kGroup;
  std::vector<float> scales(count * kGroups);
  std::vector<float> offsets(count * kGroups);
  for (int64_t block = 0; block < count; ++block) {
    for (int g = 0; g < kGroups; ++g) {
      const Group group = Read(blocks + block * Bytes, g);
      const int64_t index = block * kGroups + g;
      pack_group<Bits>(group.codes, &out.data[index * kGroup * Bits / 8]);
      scales[index] = group.scale;
      offsets[index] = group.offset;
    }
  }
  from_floats(FloatType::f16, scales.data(), std::ssize(scales), out.scales.data());
  from_floats(FloatType::f16, offsets.data(), std::ssize(offsets), out.offsets.data());
}

template <int Values, int Bytes, int Bits, Group (*Read)(const uint8_t*, int)>
constexpr BlockType affine(std::string_view name) {
  return {name, Values, Bytes, {FloatType::f16, Bits, kGroup}, convert_to_affine<Values, Bytes, Bits, Read>};
}

constexpr int kMxfp4Bytes = 1 + kGroup / 2;

void convert_mxfp4(const uint8_t* blocks, int64_t count, WeightRows& out) {
  for (int64_t block = 0; block < count; ++block) {
    out.scales[block] = std::byte{blocks[block * kMxfp4Bytes]};
    pack_group<4>(nibbles_of(blocks + block * kMxfp4Bytes + 1), &out.data[block * kGroup / 2]);
  }
}

constexpr std::array kBlockTypes = {
    BlockType{"F32", 1, 4, {FloatType::f32}},
    BlockType{"F16", 1, 2, {FloatType::f16}},
    BlockType{"BF16", 1, 2, {FloatType::bf16}},
    affine<32, 18, 4, q4_0>("Q4_0"),
    affine<32, 20, 4, q4_1>("Q4_1"),
    affine<32, 22, 5, q5_0>("Q5_0"),
    affine<32, 24, 5, q5_1>("Q5_1"),
    affine<32, 34, 8, q8_0>("Q8_0"),
    affine<256, 84, 8, q2_k>("Q2_K"),
    affine<256, 110, 8, q3_k>("Q3_K"),
    affine<256, 144, 4, q4_k>("Q4_K"),
    affine<256, 176, 5, q5_k>("Q5_K"),
    affine<256, 210, 8, q6_k>("Q6_K"),
    affine<32, 18, 8, iq4_nl>("IQ4_NL"),
    affine<256, 136, 8, iq4_xs>("IQ4_XS"),
    BlockType{"MXFP4", kGroup, kMxfp4Bytes, kMxfp4, convert_mxfp4},
};

class BlockWeight final : public Weight {
 public:
  BlockWeight(const std::string& name, Tensor tensor, const BlockType& type, int columns)
      : Weight(name, static_cast<int>(count_values(tensor.shape) / columns), columns, type.format),
        tensor_(std::move(tensor)),
        type_(type) {}

  void read(int first, int count, WeightRows& out) const override {
    const int64_t stride = tensor_.bytes / rows();
    out.data.resize(count * row_bytes());
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(format().affine() ? count * scale_bytes() : 0);
    if (type_.convert == nullptr) return tensor_.file->read(tensor_.offset + first * stride, out.data);
    std::vector<uint8_t> blocks(count * stride);
    tensor_.file->read(tensor_.offset + first * stride, std::as_writable_bytes(std::span(blocks)));
    type_.convert(blocks.data(), std::ssize(blocks) / type_.bytes, out);
  }

 private:
  Tensor tensor_;
  const BlockType& type_;
};

}  // namespace

std::string type_name(uint32_t number) {
  // By number. The empty ones have been withdrawn.
  constexpr std::array<std::string_view, 44> kNames = {
      "F32",     "F16",   "Q4_0",   "Q4_1",  "",      "",       "Q5_0", "Q5_1",    "Q8_0",
      "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",  "Q6_K",   "Q8_K", "IQ2_XXS", "IQ2_XS",
      "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",   "I16",     "I32",
      "I64",     "F64",   "IQ1_M",  "BF16",  "",      "",       "",     "TQ1_0",   "TQ2_0",
      "",        "",      "",       "MXFP4", "NVFP4", "Q1_0",   "Q2_0", "F8_E4M3"};
  if (number < kNames.size() && !kNames[number].empty()) return std::string(kNames[number]);
  return fmt::format("number {}", number);
}

const BlockType* find_type(std::string_view name) {
  const auto* type = std::ranges::find(kBlockTypes, name, &BlockType::name);
  return type != kBlockTypes.end() ? type : nullptr;
}

WeightPtr weight_of(const std::string& name, const Tensor& tensor) {
  const BlockType* type = find_type(tensor.dtype);
  if (type == nullptr) {
    std::string known;
    for (const BlockType& each : kBlockTypes)
      known += fmt::format("{}{}", known.empty() ? "" : ", ", each.name);
    fail(ErrorCode::unsupported, "{}: tensor {} has type {}, but the supported types are {}",
         tensor.file->path().string(), printable(name), tensor.dtype, known);
  }
  const bool is_column = tensor.shape.size() == 1 && !type->format.quantized();
  return std::make_shared<BlockWeight>(name, tensor, *type,
                                       is_column ? 1 : static_cast<int>(tensor.shape.back()));
}

}  // namespace ingot::gguf
