// Takes a head from the projection to the form in which it attends or is cached. A warp holds one head.
#pragma once

#include "device/cuda/kernels/flash.cuh"

namespace ingot::cuda {

/// Lane l holds channels 2l and 2l + 1 of every 64.
template <int Channels>
struct Head {
  static constexpr int kParts = Channels / 64;
  uint32_t pairs[kParts];

  __device__ static int channel(int part) { return 64 * part + 2 * static_cast<int>(threadIdx.x % 32); }

  __device__ void store(Bf16* to) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) *reinterpret_cast<uint32_t*>(to + channel(i)) = pairs[i];
  }
};

/// Makes the head a row of a swizzled tile in shared memory.
template <int Channels>
__device__ void put_in_tile(const Head<Channels>& head, std::byte* tile, int row) {
#pragma unroll
  for (int part = 0; part < Head<Channels>::kParts; ++part) {
    const int channel = Head<Channels>::channel(part);
    *reinterpret_cast<uint32_t*>(tile + swizzled<Channels>(row, channel / 8) + channel % 8 * 2) =
        head.pairs[part];
  }
}

/// A head as projected, and beside each channel the one that RoPE mixes it with.
template <int Channels>
struct RawHead {
  Head<Channels> own;
  Head<Channels> partner;
};

/// In the order of the input.
enum class HeadKind { query, key, value };

/// Asks for the small arrays of an attention, whose loads would otherwise each wait for the one before.
__device__ inline void prefetch_constants(const Attention& attention) {
  const int index = threadIdx.x % 32 * 32;
  const auto ask = [&](const float* values, int count) {
    if (values != nullptr && index < count) prefetch(values + index);
  };
  if (threadIdx.x >= 32) return;
  ask(attention.frequencies, attention.frequency_count);
  ask(attention.axes, attention.frequency_count);
  ask(attention.query_norm.weight, attention.head_size);
  ask(attention.key_norm.weight, attention.head_size);
  ask(attention.value_norm.weight, attention.head_size);
  ask(attention.sinks, attention.heads);
}

/// Likewise for the gates of some heads of a row, once they are there.
__device__ inline void prefetch_gates(const Attention& attention, int row, int first_head, int heads) {
  if (attention.gate_column != 0 && 64 * threadIdx.x < heads * attention.value_size)
    prefetch(gates_of(attention, row) + first_head * attention.value_size + 64 * threadIdx.x);
}

/// The norms and the rotation of one row.
template <int Channels>
class HeadTransform {
 public:
  __device__ HeadTransform(const Attention& attention, int row, const RowPlace where)
      : attention_(attention),
        input_(attention.input + int64_t{row} * attention.input_stride + Head<Channels>::channel(0)) {
    const auto along = [&](float axis) {
      return static_cast<float>(axis == 0 ? where.place[0] : axis == 1 ? where.place[1] : where.place[2]);
    };
    const int count = attention.frequency_count;
    if (attention.growth.gain != 0)
      growth_ +=
          attention.growth.gain * __logf(static_cast<float>(1 + where.place[0] / attention.growth.period));
#pragma unroll
    for (int i = 0; i < kTurningParts; ++i) {
      const int channel = Head<Channels>::channel(i);
      float2 cosine{1, 1};
      float2 sine{0, 0};
      if (channel < 2 * count) {
        const int pair = channel < count ? channel : channel - count;
        const float2 frequency = load(attention.frequencies, where.is_long * count + pair);
        const float2 axis = load(attention.axes, pair);
        const float sign = channel < count ? -1.0F : 1.0F;
        rope_factors(along(axis.x), frequency.x, sign, cosine.x, sine.x);
        rope_factors(along(axis.y), frequency.y, sign, cosine.y, sine.y);
      }
      partners_[i] = kept(partner_of(channel) - Head<Channels>::channel(0));
      query_[i] = weigh(attention.query_norm, channel, {growth_ * cosine.x, growth_ * cosine.y},
                        {growth_ * sine.x, growth_ * sine.y});
      key_[i] = weigh(attention.key_norm, channel, cosine, sine);
    }
  }

  /// `head` counts through the queries, the keys and the values.
  __device__ RawHead<Channels> read(int head) const {
    const Bf16* from = input_ + head * attention_.head_size;
    RawHead<Channels> raw{};
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      if (Head<Channels>::channel(i) >= attention_.head_size) continue;
      raw.own.pairs[i] = *reinterpret_cast<const uint32_t*>(from + 64 * i);
      if (i < kTurningParts) raw.partner.pairs[i] = *reinterpret_cast<const uint32_t*>(from + partners_[i]);
    }
    return raw;
  }

  __device__ Head<Channels> apply(const RawHead<Channels>& raw, HeadKind kind, float scale = 1) const {
    const bool query = kind == HeadKind::query;
    const bool value = kind == HeadKind::value;
    const Norm& norm = query ? attention_.query_norm : value ? attention_.value_norm : attention_.key_norm;
    if (value && norm.weight == nullptr) return raw.own;
    if constexpr (sides_of(Channels) == 1) {
      return query ? turned_latent(raw, query_[0], scale * growth_, scale)
                   : with_normed_latent(turned_latent(raw, key_[0], 1, 1));
    }
    float squares = 0;
#pragma unroll
    for (const uint32_t pair : raw.own.pairs) {
      const float2 x = split_pair(pair);
      squares = fmaf(x.x, x.x, fmaf(x.y, x.y, squares));
    }
    // With no branch, the sums of several heads overlap.
    const float inverse =
        rsqrtf(__fdividef(lane_sum(squares), static_cast<float>(norm.width)) + norm.epsilon);
    const float factor = scale * (norm.weight != nullptr ? inverse : 1);
    Head<Channels> result;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      float4 mix = query ? query_[i] : key_[i];
      if (value) mix = weigh(norm, Head<Channels>::channel(i), {1, 1}, {0, 0});
      result.pairs[i] = mixed(raw, i, mix, factor);
    }
    return result;
  }

 private:
  static constexpr int kParts = Head<Channels>::kParts;
  static constexpr int kTurningParts = sides_of(Channels) == 2 ? kParts : 1;

  __device__ static float2 load(const float* values, int index) {
    return *reinterpret_cast<const float2*>(values + index);
  }

  __device__ static uint32_t mixed(const RawHead<Channels>& raw, int part, float4 mix, float factor) {
    const float2 own = split_pair(raw.own.pairs[part]);
    const float2 partner = split_pair(raw.partner.pairs[part]);
    return make_pair(factor * fmaf(own.x, mix.x, partner.x * mix.z),
                     factor * fmaf(own.y, mix.y, partner.y * mix.w));
  }

  __device__ Head<Channels> with_normed_latent(Head<Channels> key) const {
    const Norm& norm = attention_.value_norm;
    if (norm.weight == nullptr) return key;
    const bool starts_latent = Head<Channels>::channel(0) >= attention_.head_size - attention_.value_size;
    float2 weights[kParts];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      weights[i] = load(norm.weight, Head<Channels>::channel(i));
      const float2 x = split_pair(i > 0 || starts_latent ? key.pairs[i] : 0);
      squares = fmaf(x.x, x.x, fmaf(x.y, x.y, squares));
    }
    const float factor = rsqrtf(__fdividef(lane_sum(squares), static_cast<float>(norm.width)) + norm.epsilon);
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const float2 x = split_pair(key.pairs[i]);
      if (i > 0 || starts_latent)
        key.pairs[i] = make_pair(x.x * factor * weights[i].x, x.y * factor * weights[i].y);
    }
    return key;
  }

  /// It has no norm, and RoPE reaches only its first part. The others are multiplied by `gain`.
  __device__ static Head<Channels> turned_latent(const RawHead<Channels>& raw, float4 mix, float gain,
                                                 float scale) {
    Head<Channels> result{{mixed(raw, 0, mix, scale)}};
#pragma unroll
    for (int i = 1; i < kParts; ++i) {
      const float2 own = split_pair(raw.own.pairs[i]);
      result.pairs[i] = make_pair(gain * own.x, gain * own.y);
    }
    return result;
  }

  __device__ int partner_of(int channel) const {
    const int count = attention_.frequency_count;
    return channel < count ? channel + count : channel < 2 * count ? channel - count : channel;
  }

  __device__ void rope_factors(float position, float frequency, float sign, float& cosine,
                               float& sine) const {
    const float2 factors = cos_sin(position, frequency);
    cosine = factors.x * attention_.magnitude;
    sine = factors.y * sign * attention_.magnitude;
  }

  /// What two channels (x, y) and their partners (z, w) are multiplied by.
  __device__ float4 weigh(const Norm& norm, int channel, float2 cosine, float2 sine) const {
    const bool weighted = norm.weight != nullptr && channel < attention_.head_size;
    const float2 own = weighted ? load(norm.weight, channel) : float2{1, 1};
    const float2 partner = weighted ? load(norm.weight, partner_of(channel)) : float2{1, 1};
    return {own.x * cosine.x, own.y * cosine.y, partner.x * sine.x, partner.y * sine.y};
  }

  const Attention& attention_;
  const Bf16* input_;     // the lane's first channel in the row
  int partners_[kParts];  // counted from there
  float growth_ = 1;
  float4 query_[kParts];
  float4 key_[kParts];
};

__device__ inline std::byte* cached_head(const PagedCache& cache, int page, int kv_head) {
  return cache.data + (int64_t{page} * cache.kv_heads + kv_head) * cache.head_bytes();
}

/// Stores a key (`half` 0) or a value (1) at `page_head`, and returns it as it will be read back.
template <int Channels, bool Int8>
__device__ Head<Channels> cache_head(Head<Channels> head, std::byte* page_head, int position, int half) {
  const int start = (position % kPageTokens * sides_of(Channels) + half) * Channels;
  if constexpr (!Int8) {
    head.store(reinterpret_cast<Bf16*>(page_head) + start);
  } else {
    auto* scales = reinterpret_cast<Bf16*>(page_head + kPageTokens * sides_of(Channels) * Channels);
#pragma unroll
    for (int i = 0; i < Head<Channels>::kParts; ++i) {
      const int index = start + Head<Channels>::channel(i);
      const float2 x = split_pair(head.pairs[i]);
      const float largest = lane_max<kInt8Group / 2>(fmaxf(fabsf(x.x), fabsf(x.y)));
      const uint32_t scale_bits = (__float_as_uint(largest / 127) + 0xffff) >> 16;  // rounded up
      const float scale = split_pair(scale_bits).x;
      const float inverse = scale > 1e-30F ? 1 / scale : 0;
      const float2 codes{rintf(x.x * inverse), rintf(x.y * inverse)};
      *reinterpret_cast<char2*>(page_head + index) = {static_cast<int8_t>(codes.x),
                                                      static_cast<int8_t>(codes.y)};
      if (index % kInt8Group == 0) scales[index / kInt8Group] = scale_bits;
      head.pairs[i] = make_pair(codes.x * scale, codes.y * scale);
    }
  }
  return head;
}

/// Calls `body.template operator()<Channels, Int8>()` for the cache, which may be a latent's if `Latents`.
template <bool Latents = false, class Body>
void with_layout(const PagedCache& cache, Body body) {
  const auto with_channels = [&]<bool Int8>() {
    if constexpr (Latents) {
      if (cache.channels == 192) return body.template operator()<192, Int8>();
      if (cache.channels == 576) return body.template operator()<576, Int8>();
    }
    if (cache.channels == 64) return body.template operator()<64, Int8>();
    if (cache.channels == 128) return body.template operator()<128, Int8>();
    if (cache.channels == 256) return body.template operator()<256, Int8>();
    return body.template operator()<512, Int8>();
  };
  cache.int8 ? with_channels.template operator()<true>() : with_channels.template operator()<false>();
}

struct IgnoreHead {
  template <class Any>
  __device__ void operator()(const Any& /*head*/, int /*side*/) const {}
};

/// A warp caches the key and the value of one head of the transform's row. `take` gets each as it will be
/// read back, with its side.
template <int Channels, bool Int8, class Take = IgnoreHead>
__device__ void store_head(const Attention& attention, const HeadTransform<Channels>& transform, int page,
                           int head, int position, Take take = {}) {
  const RawHead<Channels> key = transform.read(attention.heads + head);
  constexpr bool kHasValue = sides_of(Channels) == 2;
  const RawHead<Channels> value =
      kHasValue ? transform.read(attention.heads + attention.cache.kv_heads + head) : key;
  std::byte* page_head = cached_head(attention.cache, page, head);
  take(cache_head<Channels, Int8>(transform.apply(key, HeadKind::key), page_head, position, 0), 0);
  if constexpr (kHasValue)
    take(cache_head<Channels, Int8>(transform.apply(value, HeadKind::value), page_head, position, 1), 1);
}

}  // namespace ingot::cuda
