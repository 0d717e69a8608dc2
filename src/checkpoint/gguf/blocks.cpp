// Each quantized type keeps its codes. Its scales, which may have two levels, become one f16 for each group.
// The exceptions are those that ggml unpacks, which are rounded to 8 bits.
#include "checkpoint/gguf/blocks.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "checkpoint/gguf/ggml.hpp"
#include "checkpoint/widening.hpp"

namespace ingot::gguf {
namespace {

constexpr int kRun = 32;
using Codes = std::array<uint8_t, kRun>;

/// Consecutive values. They are one group, or two.
struct Run {
  Codes codes;
  std::array<float, 2> scales;
  std::array<float, 2> offsets{};
};

float half_at(const uint8_t* bytes) {
  return f16_to_float(static_cast<uint16_t>(bytes[0] | bytes[1] << 8));
}

/// One code from each of 32 bytes: `bits` wide, and starting at bit `shift`.
Codes bits_of_each(const uint8_t* bytes, int shift, int bits) {
  Codes codes;
  for (int i = 0; i < kRun; ++i) codes[i] = bytes[i] >> shift & ((1 << bits) - 1);
  return codes;
}

/// The low halves of 16 bytes, and then the high ones.
Codes nibbles_of(const uint8_t* bytes) {
  Codes codes;
  for (int i = 0; i < kRun / 2; ++i) codes[i] = bytes[i] & 15;
  for (int i = 0; i < kRun / 2; ++i) codes[kRun / 2 + i] = bytes[i] >> 4;
  return codes;
}

/// Bit i of a word of four bytes.
Codes flags_of(const uint8_t* bytes) {
  Codes codes;
  for (int i = 0; i < kRun; ++i) codes[i] = bytes[i / 8] >> i % 8 & 1;
  return codes;
}

Codes joined(Codes low, const Codes& high, int low_bits) {
  for (int i = 0; i < kRun; ++i) low[i] |= high[i] << low_bits;
  return low;
}

/// For Q4_K and Q5_K, whose blocks start with two f16 factors and eight pairs of 6-bit numbers. The last four
/// pairs keep their top bits in those of the first four.
Run with_k_scales(const Codes& codes, const uint8_t* block, int run) {
  const auto six_bits = [&](int which) {
    const uint8_t first = block[4 + 4 * which + run % 4];
    return static_cast<float>(run < 4 ? first & 63 : (block[8 + run] >> 4 * which & 15) | first >> 6 << 4);
  };
  return {codes, {half_at(block) * six_bits(0)}, {-half_at(block + 2) * six_bits(1)}};
}

// Each of these gives one run of a block.

Run q4_0(const uint8_t* block, int /*run*/) {
  return {nibbles_of(block + 2), {half_at(block)}};
}

Run q4_1(const uint8_t* block, int /*run*/) {
  return {nibbles_of(block + 4), {half_at(block)}, {half_at(block + 2)}};
}

Run q5_0(const uint8_t* block, int /*run*/) {
  return {joined(nibbles_of(block + 6), flags_of(block + 2), 4), {half_at(block)}};
}

Run q5_1(const uint8_t* block, int /*run*/) {
  return {joined(nibbles_of(block + 8), flags_of(block + 4), 4), {half_at(block)}, {half_at(block + 2)}};
}

Run q8_0(const uint8_t* block, int /*run*/) {
  Codes codes;
  for (int i = 0; i < kRun; ++i) codes[i] = block[2 + i] ^ 128;
  return {codes, {half_at(block)}};
}

Run q2_k(const uint8_t* block, int run) {
  Run result{bits_of_each(block + 16 + run / 4 * kRun, run % 4 * 2, 2), {}};
  for (int half = 0; half < 2; ++half) {
    result.scales[half] = half_at(block + 80) * static_cast<float>(block[2 * run + half] & 15);
    result.offsets[half] = -half_at(block + 82) * static_cast<float>(block[2 * run + half] >> 4);
  }
  return result;
}

Run q3_k(const uint8_t* block, int run) {
  const auto scale = [&](int index) {
    const int low = block[96 + index % 8] >> index / 8 * 4 & 15;
    const int high = block[104 + index % 4] >> index / 4 * 2 & 3;
    return half_at(block + 108) * static_cast<float>((low | high << 4) - 32);
  };
  const Codes low = bits_of_each(block + 32 + run / 4 * kRun, run % 4 * 2, 2);
  return {joined(low, bits_of_each(block, run, 1), 2), {scale(2 * run), scale(2 * run + 1)}};
}

Run q4_k(const uint8_t* block, int run) {
  return with_k_scales(bits_of_each(block + 16 + run / 2 * kRun, run % 2 * 4, 4), block, run);
}

Run q5_k(const uint8_t* block, int run) {
  const Codes low = bits_of_each(block + 48 + run / 2 * kRun, run % 2 * 4, 4);
  return with_k_scales(joined(low, bits_of_each(block + 16, run, 1), 4), block, run);
}

Run q6_k(const uint8_t* block, int run) {
  const auto scale = [&](int index) {
    return half_at(block + 208) * static_cast<float>(static_cast<int8_t>(block[192 + index]));
  };
  const Codes low = bits_of_each(block + (run / 4 * 2 + run % 2) * kRun, run / 2 % 2 * 4, 4);
  const Codes high = bits_of_each(block + 128 + run / 4 * kRun, run % 4 * 2, 2);
  return {joined(low, high, 4), {scale(2 * run), scale(2 * run + 1)}};
}

Run iq4_xs(const uint8_t* block, int run) {
  const int low = block[4 + run / 2] >> run % 2 * 4 & 15;
  const int high = block[2 + run / 4] >> run % 4 * 2 & 3;
  return {nibbles_of(block + 8 + run * kRun / 2),
          {half_at(block) * static_cast<float>((low | high << 4) - 32)}};
}

/// The inverse of `unpack_codes`. Eight codes at a time close up in pairs, then fours, then all.
template <int Bits>
void pack_run(const Codes& codes, std::byte* stream) {
  if constexpr (Bits == 4) {
    for (int i = 0; i < kRun / 2; ++i)
      stream[i] = static_cast<std::byte>(codes[2 * i] | codes[2 * i + 1] << 4);
    return;
  }
  for (int i = 0; i < kRun / 8; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, &codes[8 * i], 8);
    word = (word & 0x00ff00ff00ff00ff) | (word & 0xff00ff00ff00ff00) >> (8 - Bits);
    word = (word & 0x0000ffff0000ffff) | (word & 0xffff0000ffff0000) >> (16 - 2 * Bits);
    word = (word & 0x00000000ffffffff) | (word & 0xffffffff00000000) >> (32 - 4 * Bits);
    std::memcpy(stream + i * Bits, &word, Bits);
  }
}

template <int Values, int Bytes, WeightFormat Format, Run (*Read)(const uint8_t*, int)>
[[gnu::flatten]] void convert_runs(const uint8_t* __restrict blocks, int64_t count, WeightRows& out) {
  constexpr int kRuns = Values / kRun;
  constexpr int kGroups = kRun / Format.group;
  std::vector<float> scales(count * kRuns * kGroups);
  std::vector<float> offsets(Format.affine() ? scales.size() : 0);
  std::byte* const stream = out.data.data();
  for (int64_t block = 0; block < count; ++block) {
#pragma GCC unroll 8
    for (int r = 0; r < kRuns; ++r) {
      const Run run = Read(blocks + block * Bytes, r);
      const int64_t index = block * kRuns + r;
      pack_run<Format.bits>(run.codes, stream + index * kRun * Format.bits / 8);
      for (int g = 0; g < kGroups; ++g) {
        scales[index * kGroups + g] = run.scales[g];
        if (Format.affine()) offsets[index * kGroups + g] = run.offsets[g];
      }
    }
  }
  from_floats(Format.type, scales.data(), std::ssize(scales), out.scales.data());
  from_floats(Format.type, offsets.data(), std::ssize(offsets), out.offsets.data());
}

template <int Values, int Bytes, WeightFormat Format, Run (*Read)(const uint8_t*, int)>
constexpr BlockType in_runs(std::string_view name) {
  return {name, Values, Bytes, Format, convert_runs<Values, Bytes, Format, Read>};
}

constexpr WeightFormat kAffine4{FloatType::f16, 4, kRun};
constexpr WeightFormat kAffine5{FloatType::f16, 5, kRun};

constexpr int kMxfp4Bytes = 1 + kRun / 2;

void convert_mxfp4(const uint8_t* blocks, int64_t count, WeightRows& out) {
  for (int64_t block = 0; block < count; ++block) {
    out.scales[block] = std::byte{blocks[block * kMxfp4Bytes]};
    pack_run<4>(nibbles_of(blocks + block * kMxfp4Bytes + 1), &out.data[block * kRun / 2]);
  }
}

constexpr BlockType by_ggml(std::string_view name, int values, int bytes) {
  return {name, values, bytes, {FloatType::f32}};
}

constexpr std::array kBlockTypes = {
    BlockType{"F32", 1, 4, {FloatType::f32}},
    BlockType{"F16", 1, 2, {FloatType::f16}},
    BlockType{"BF16", 1, 2, {FloatType::bf16}},
    in_runs<32, 18, kCentred4, q4_0>("Q4_0"),
    in_runs<32, 20, kAffine4, q4_1>("Q4_1"),
    in_runs<32, 22, kCentred5, q5_0>("Q5_0"),
    in_runs<32, 24, kAffine5, q5_1>("Q5_1"),
    in_runs<32, 34, kCentred8, q8_0>("Q8_0"),
    in_runs<256, 84, kQ2K, q2_k>("Q2_K"),
    in_runs<256, 110, kQ3K, q3_k>("Q3_K"),
    in_runs<256, 144, kAffine4, q4_k>("Q4_K"),
    in_runs<256, 176, kAffine5, q5_k>("Q5_K"),
    in_runs<256, 210, kQ6K, q6_k>("Q6_K"),
    in_runs<32, 18, kIq4, q4_0>("IQ4_NL"),
    in_runs<256, 136, kIq4, iq4_xs>("IQ4_XS"),
    BlockType{"MXFP4", kRun, kMxfp4Bytes, kMxfp4, convert_mxfp4},
    by_ggml("IQ1_S", 256, 50),
    by_ggml("IQ1_M", 256, 56),
    by_ggml("IQ2_XXS", 256, 66),
    by_ggml("IQ2_XS", 256, 74),
    by_ggml("IQ2_S", 256, 82),
    by_ggml("IQ3_XXS", 256, 98),
    by_ggml("IQ3_S", 256, 110),
    by_ggml("TQ1_0", 256, 54),
    by_ggml("TQ2_0", 256, 66),
    by_ggml("Q1_0", 128, 18),
    by_ggml("Q2_0", 64, 18),
};

/// By number. The empty ones have been withdrawn.
constexpr std::array<std::string_view, 44> kTypeNames = {
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0",   "F8_E4M3"};

class BlockWeight final : public Weight {
 public:
  BlockWeight(const std::string& name, Tensor tensor, const BlockType& type, int columns,
              Dequantize* dequantize = nullptr)
      : Weight(name, static_cast<int>(count_values(tensor.shape) / columns), columns, type.format),
        tensor_(std::move(tensor)),
        type_(type),
        dequantize_(dequantize) {}

  void read(int first, int count, WeightRows& out) const override {
    const int64_t stride = tensor_.bytes / rows();
    out.data.resize(count * row_bytes());
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(format().affine() ? count * scale_bytes() : 0);
    if (type_.values == 1) return tensor_.file->read(tensor_.offset + first * stride, out.data);
    std::vector<uint8_t> blocks(count * stride);
    tensor_.file->read(tensor_.offset + first * stride, std::as_writable_bytes(std::span(blocks)));
    if (dequantize_ == nullptr) return type_.convert(blocks.data(), std::ssize(blocks) / type_.bytes, out);
    dequantize_(blocks.data(), reinterpret_cast<float*>(out.data.data()), int64_t{count} * columns());
  }

 private:
  Tensor tensor_;
  const BlockType& type_;
  Dequantize* dequantize_;
};

}  // namespace

std::string type_name(uint32_t number) {
  if (number < kTypeNames.size() && !kTypeNames[number].empty()) return std::string(kTypeNames[number]);
  return fmt::format("number {}", number);
}

const BlockType* find_type(std::string_view name) {
  const auto* type = std::ranges::find(kBlockTypes, name, &BlockType::name);
  return type != kBlockTypes.end() ? type : nullptr;
}

WeightPtr weight_of(const std::string& name, const Tensor& tensor) {
  const std::string subject =
      fmt::format("{}: tensor {} has type {}", tensor.file->path().string(), printable(name), tensor.dtype);
  const BlockType* type = find_type(tensor.dtype);
  if (type == nullptr) {
    std::string known;
    for (const BlockType& each : kBlockTypes)
      known += fmt::format("{}{}", known.empty() ? "" : ", ", each.name);
    fail(ErrorCode::unsupported, "{}, but the supported types are {}", subject, known);
  }
  const bool is_column = tensor.shape.size() == 1 && type->values == 1;
  const int columns = is_column ? 1 : static_cast<int>(tensor.shape.back());
  if (type->values == 1 || type->convert != nullptr)
    return std::make_shared<BlockWeight>(name, tensor, *type, columns);
  const auto number = static_cast<int>(std::ranges::find(kTypeNames, type->name) - kTypeNames.begin());
  return in_8_bits(
      std::make_shared<BlockWeight>(name, tensor, *type, columns, find_in_ggml(*type, number, subject)));
}

}  // namespace ingot::gguf
