// For processors without any of the other instruction sets. It is also the definition of a vector layer.
#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// The largest tiles whose sums stay in registers.
constexpr int kFloatTileRows = 4;
constexpr int kFloatTileStrips = 1;
template <int Bits>
constexpr int kQuantizedTileRows = 2;

Floats multiply_add(Floats a, Floats b, Floats c) {
  return a * b + c;
}

Floats load_f16(const void* from) {
  uint16_t bits[4];
  __builtin_memcpy(bits, from, sizeof(bits));
  return Floats{f16_to_float(bits[0]), f16_to_float(bits[1]), f16_to_float(bits[2]), f16_to_float(bits[3])};
}

void store_f16(void* to, Floats x) {
  const uint16_t bits[4] = {float_to_f16(x[0]), float_to_f16(x[1]), float_to_f16(x[2]), float_to_f16(x[3])};
  __builtin_memcpy(to, bits, sizeof(bits));
}

Ints load_int8(const void* from) {
  const auto* bytes = static_cast<const int8_t*>(from);
  return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
}

void store_int8(void* to, Ints x) {
  for (int i = 0; i < 4; ++i) static_cast<int8_t*>(to)[i] = static_cast<int8_t>(x[i]);
}

/// FP8 codes, divided by 256: that is what their bits mean in the place of an f16's.
Floats load_fp8(const void* from) {
  const auto* codes = static_cast<const uint8_t*>(from);
  return Floats{fp8_to_float(codes[0]), fp8_to_float(codes[1]), fp8_to_float(codes[2]),
                fp8_to_float(codes[3])} /
         256;
}

/// Replaces each byte, which is below 16, with that byte of `table`, which repeats every 16 bytes.
Ints look_up(Ints table, Ints indices) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  const auto entries = Bytes(table);
  auto bytes = Bytes(indices);
  for (int i = 0; i < 16; ++i) bytes[i] = entries[bytes[i]];
  return Ints(bytes);
}

/// The exact dot product of one block, in each lane. A step brings four codes of `Bits` bits, which count as
/// `code - kCentre`, and four int8 activations.
template <int Bits>
class BlockDot {
 public:
  static constexpr int kCentre = 0;

  /// A lane for `start` that adds `first` to the products of the first two bytes of each step, and `second`
  /// to those of the last two.
  static uint32_t start_of(int first, int second) { return first + second; }
  void start(Ints starts) { sum_ = starts; }

  void add(Ints codes, int32_t inputs) {
    const Ints x = Ints{} + inputs;
    add_products((Halves(codes) & 0xff) * (Halves(Ints(Unsigned(x) << 8)) >> 8));
    add_products(Halves(Unsigned(codes) >> 8) * (Halves(x) >> 8));
  }

  Ints total() const { return sum_; }

 private:
  using Halves = int16_t __attribute__((vector_size(16)));
  using Unsigned = uint16_t __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));

  void add_products(Halves products) { sum_ += (Ints(products) >> 16) + (Ints(Words(products) << 16) >> 16); }

  Ints sum_{};
};

}  // namespace
}  // namespace ingot::cpu

#include "device/cpu/kernels/table.inc"

constinit const ingot::cpu::Kernels ingot::cpu::kPortableKernels = make_table("portable");
