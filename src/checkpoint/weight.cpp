#include "checkpoint/weight.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace ingot {

const char* mode_of(Codec codec) {
  constexpr std::array kModes = {"affine", "centred", "iq4", "mxfp4", "nvfp4", "mxfp8"};
  return kModes[static_cast<size_t>(codec)];
}

std::string describe(const WeightFormat& format) {
  if (!format.quantized()) return name_of(format.type);
  if (format.row_scaled) return "fp8";
  if (format.has_byte_scales() || format.codec == Codec::iq4) return mode_of(format.codec);
  return fmt::format("{} {}-bit, groups of {}", mode_of(format.codec), format.bits, format.group);
}

std::array<float, 256> levels_of(const WeightFormat& format) {
  std::array<float, 256> levels{};
  const int centre = format.codec == Codec::centred ? 1 << (format.bits - 1) : 0;
  for (int code = 0; code < 1 << format.bits; ++code) {
    const auto byte = static_cast<uint8_t>(code);
    if (format.has_byte_scales()) {
      levels[code] = format.bits == 4 ? fp4_to_float(byte) : fp8_to_float(byte);
    } else {
      levels[code] = static_cast<float>(format.codec == Codec::iq4 ? kIq4Levels[code] : code - centre);
    }
  }
  return levels;
}

std::string module_of(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}

void unpack_codes(const std::byte* stream, int bits, int64_t count, uint8_t* codes) {
  if (bits == 8) {
    std::memcpy(codes, stream, count);
    return;
  }
  // Eight codes fill `bits` whole bytes. They move apart in fours, then in pairs, then singly.
  const auto apart = [](uint64_t word, uint64_t stay, int width, int distance) {
    return (word & stay) | (word >> width & stay) << distance;
  };
  const uint64_t fours = (uint64_t{1} << 4 * bits) - 1;
  const uint64_t pairs = ((uint64_t{1} << 2 * bits) - 1) * 0x0000000100000001;
  const uint64_t ones = ((uint64_t{1} << bits) - 1) * 0x0001000100010001;
  for (int64_t i = 0; i < count; i += 8, stream += bits) {
    uint64_t word = 0;
    i + 64 <= count ? std::memcpy(&word, stream, 8) : std::memcpy(&word, stream, bits);
    word = apart(apart(apart(word, fours, 4 * bits, 32), pairs, 2 * bits, 16), ones, bits, 8);
    std::memcpy(codes + i, &word, 8);
  }
}

void read_floats(const Weight& weight, int first, int count, float* out) {
  WeightRows rows;
  weight.read(first, count, rows);
  const WeightFormat& format = weight.format();
  const int64_t size = int64_t{count} * weight.columns();
  if (!format.quantized()) {
    to_floats(format.type, rows.data.data(), size, out);
    return;
  }
  const int64_t groups = size / format.group;
  std::vector<uint8_t> codes(size);
  unpack_codes(rows.data.data(), format.bits, size, codes.data());
  std::vector<float> scales(groups);
  std::vector<float> offsets(groups);
  if (format.has_byte_scales()) {
    for (int64_t g = 0; g < groups; ++g)
      scales[g] = scale_of(format.codec, static_cast<uint8_t>(rows.scales[g]));
  } else {
    to_floats(format.type, rows.scales.data(), groups, scales.data());
  }
  for (int64_t g = 0; g < groups && format.has_factors; ++g) {
    float factor = 0;
    std::memcpy(&factor, &rows.factors[g / weight.groups_per_row() * sizeof factor], sizeof factor);
    scales[g] *= factor;
  }
  if (format.affine()) to_floats(format.type, rows.offsets.data(), groups, offsets.data());
  const std::array<float, 256> levels = levels_of(format);
  for (int64_t g = 0; g < groups; ++g) {
    for (int64_t i = g * format.group; i < (g + 1) * format.group; ++i)
      out[i] = levels[codes[i]] * scales[g] + offsets[g];
  }
}

std::vector<float> read_floats(const Weight& weight) {
  std::vector<float> values(int64_t{weight.rows()} * weight.columns());
  read_floats(weight, 0, weight.rows(), values.data());
  return values;
}

}  // namespace ingot
