#include "checkpoint/weight.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace ingot {

std::string describe(const WeightFormat& format) {
  if (!format.quantized()) return name_of(format.type);
  if (format.codec == Codec::mxfp4) return "mxfp4";
  if (format.codec == Codec::nvfp4) return "nvfp4";
  if (format.codec == Codec::mxfp8) return format.row_scaled ? "fp8" : "mxfp8";
  return fmt::format("affine {}-bit, groups of {}", format.bits, format.group);
}

std::string module_of(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}

void unpack_codes(const std::byte* stream, int bits, int64_t count, uint8_t* codes) {
  if (bits == 8) {
    std::memcpy(codes, stream, count);
    return;
  }
  const uint64_t mask = (1U << bits) - 1;
  for (int64_t i = 0; i < count; i += 8) {  // Eight codes fill `bits` whole bytes.
    uint64_t word = 0;
    for (int j = 0; j < bits; ++j) word |= static_cast<uint64_t>(*stream++) << (8 * j);
    for (int j = 0; j < 8; ++j) codes[i + j] = static_cast<uint8_t>((word >> (j * bits)) & mask);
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
  if (!format.affine()) {
    for (int64_t i = 0; i < size; ++i) {
      const float scale = scale_of(format.codec, static_cast<uint8_t>(rows.scales[i / format.group]));
      out[i] = scale * (format.bits == 4 ? fp4_to_float(codes[i]) : fp8_to_float(codes[i]));
    }
    return;
  }
  std::vector<float> scales(groups);
  std::vector<float> offsets(groups);
  to_floats(format.type, rows.scales.data(), groups, scales.data());
  to_floats(format.type, rows.offsets.data(), groups, offsets.data());
  for (int64_t g = 0; g < groups; ++g) {
    for (int64_t i = g * format.group; i < (g + 1) * format.group; ++i) {
      out[i] = static_cast<float>(codes[i]) * scales[g] + offsets[g];
    }
  }
}

std::vector<float> read_floats(const Weight& weight) {
  std::vector<float> values(int64_t{weight.rows()} * weight.columns());
  read_floats(weight, 0, weight.rows(), values.data());
  return values;
}

}  // namespace ingot
