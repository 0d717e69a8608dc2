// Reading the codes and scales of a strip that is multiplied by int8 activations.

constexpr int kSteps = kBlock / 4;
constexpr int kWordRowBytes = kStripWidth * 4;  // one word for each output of a strip

/// What a product is compiled for.
struct Coding {
  Codec codec;
  int bits;
  int parts = 1;             // groups in a block
  bool is_unpacked = false;  // each code is the byte that is multiplied, and scales are f32
  int span = 1;              // blocks whose integer sums are scaled together; 2 needs 4 or 8 bits

  consteval int stored_bits() const { return is_unpacked ? 8 : bits; }
  consteval bool has_offsets() const { return codec == Codec::affine; }
  consteval bool is_fp4() const { return codec == Codec::mxfp4 || codec == Codec::nvfp4; }
  /// Its bytes are levels plus `kLevelCentre`, whose sum over a group is no larger than that of 4-bit codes.
  consteval bool has_small_levels() const { return is_fp4() || (codec == Codec::centred && bits < 8); }
  consteval int dot_bits() const {
    if (codec == Codec::iq4 || bits == 8) return 8;
    return has_small_levels() || bits <= 4 ? 4 : 6;
  }
  /// Codings that are alike once unpacked share their code.
  consteval Coding unpacked() const { return {has_offsets() ? codec : Codec::centred, dot_bits(), parts, true, span}; }
};

/// 2^-127 is read as 0.
INGOT_INLINE Floats load_powers_of_two(const std::byte* from) {
  return Floats(Words(load_int8(from)) << 23 & 0x7f800000);
}

template <int Bits>
INGOT_INLINE Words code_parts(const std::byte* words, int step) {
  const auto word = load<Words>(words + step * Bits / 8 * kWordRowBytes);
  return word >> (step * Bits % 8) & (0x01010101U * ((1U << Bits) - 1));
}

/// The byte that is multiplied for a code, or a word of four such bytes from it on.
consteval uint32_t table_word(Codec codec, int first) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) {
    const int byte = codec == Codec::iq4 ? kIq4Levels[first + i] + 128
                                         : static_cast<int>(2 * fp4_to_float(first + i)) + kLevelCentre;
    word |= static_cast<uint32_t>(byte) << 8 * i;
  }
  return word;
}

template <Codec Kind>
INGOT_INLINE Ints level_table() {
  constexpr uint32_t kWords[] = {table_word(Kind, 0), table_word(Kind, 4), table_word(Kind, 8), table_word(Kind, 12)};
  Words table{};
  INGOT_UNROLL for (int i = 0; i < kLanes; ++i) table[i] = kWords[i % 4];
  return Ints(table);
}

/// The four bytes that a step multiplies, for one half of a strip.
template <Coding Code>
INGOT_INLINE Ints step_bytes(const std::byte* block, int step, int half) {
  constexpr int kBits = Code.stored_bits();
  constexpr int kLow = low_bits(kBits);
  block += half * sizeof(Words);
  Words codes = code_parts<kLow>(block, step);
  if constexpr (kBits > kLow) codes |= code_parts<kBits - kLow>(block + kLow * kWordRowBytes, step) << kLow;
  if constexpr (Code.is_fp4() || Code.codec == Codec::iq4) return look_up(level_table<Code.codec>(), Ints(codes));
  if constexpr (Code.has_small_levels() && !Code.is_unpacked) codes += 0x01010101U * (kLevelCentre - (1 << (kBits - 1)));
  return Ints(codes);
}

template <Coding Code>
struct QuantizedStrip {
  static constexpr int kRunsPerGroup = Code.has_offsets() ? 2 : 1;

  const std::byte* runs;  // of scales, and of offsets
  const std::byte* codes;
  int blocks;
  int group_shift;  // a group has 2^group_shift parts
  FloatType type;

  INGOT_INLINE int groups() const { return blocks * Code.parts >> group_shift; }
  INGOT_INLINE Strip scales(int group) const { return run(kRunsPerGroup * group); }
  INGOT_INLINE Strip offsets(int group) const { return run(2 * group + 1); }

  /// The scales of nvfp4 come divided by 256.
  INGOT_INLINE Strip run(int64_t index) const {
    const int64_t at = index * kStripWidth;
    if constexpr (Code.codec == Codec::nvfp4) return {load_fp8(runs + at), load_fp8(runs + at + kLanes)};
    if constexpr (Code.codec == Codec::mxfp4) return {load_powers_of_two(runs + at), load_powers_of_two(runs + at + kLanes)};
    if (Code.is_unpacked || type == FloatType::f32) return load_strip<FloatType::f32>(runs + 4 * at);
    if (type == FloatType::f16) return load_strip<FloatType::f16>(runs + 2 * at);
    return load_strip<FloatType::bf16>(runs + 2 * at);
  }

  INGOT_INLINE void prefetch_runs() const {
    for (const std::byte* line = runs; line < codes; line += kLineBytes) prefetch_after<kLineBytes>(line);
  }

  /// Writes a copy that is quicker to read.
  QuantizedStrip<Code.unpacked()> unpack(std::byte* scratch) const {
    prefetch_runs();
    std::byte* to = scratch;
    for (int i = 0; i < kRunsPerGroup * groups(); ++i, to += sizeof(Strip)) {
      const Strip values = run(i);
      INGOT_UNROLL for (int h = 0; h < 2; ++h) store(to + h * sizeof(Floats), values.half[h]);
    }
    const QuantizedStrip<Code.unpacked()> copy{scratch, to, blocks, group_shift, FloatType::f32};
    const std::byte* block = codes;
    for (int b = 0; b < blocks; ++b, block += Code.bits * kWordRowBytes) {
      prefetch_after<Code.bits * kWordRowBytes>(block);
      INGOT_UNROLL for (int i = 0; i < 2 * kSteps; ++i, to += sizeof(Ints)) store(to, step_bytes<Code>(block, i / 2, i % 2));
    }
    return copy;
  }
};
