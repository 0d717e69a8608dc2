#include "device/cpu/page_pools.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "device/cpu/transpose.hpp"

namespace ingot::cpu {
namespace {

/// The values of a ragged head are read in whole panels.
constexpr int64_t kOverreadBytes = int64_t{2} * kPanelWidth;

int64_t head_bytes(const KvCache& cache, bool int8) {
  const int size = cache.head_size;
  if (cache.index) return PagePools::entry_bytes(size, int8) * 2 * kPageTokens;
  return int64_t{cache.sides()} * kPageTokens * (int8 ? size + 2 * ceil_div(size, kBlock) : 2 * size);
}

int64_t layer_bytes(const KvCache& cache, bool int8) {
  const int blocks = cache.index ? kPageTokens / cache.index.tokens : 0;
  return cache.kv_heads * head_bytes(cache, int8) +
         blocks * PagePools::entry_bytes(cache.index.key_size, false);
}

void store_entry(const Kernels& kernels, const float* x, int padded, bool int8, std::byte* entry) {
  if (!int8) return kernels.narrow(x, padded, reinterpret_cast<uint16_t*>(entry));
  std::array<float, kMaxHeadSize / kBlock * kActivationBlockBytes / 4> row;  // an entry is the start of this
  kernels.quantize(x, padded, /*wide=*/false, reinterpret_cast<std::byte*>(row.data()));
  std::memcpy(entry, row.data(), PagePools::entry_bytes(padded, int8));
}

template <class T>
void place(const T* key, const T* value, const KvCache& cache, int token, T* head) {
  const int64_t size = cache.head_size;
  for (int64_t i = 0; i < size; ++i) head[i * kPageTokens + token] = key[i];
  if (cache.latent == 0) std::memcpy(head + (kPageTokens + token) * size, value, size * sizeof(T));
}

template <class T>
void transpose_keys(const std::byte* head, int head_size, std::byte* out) {
  std::array<const std::byte*, kMaxHeadSize> channels;
  for (int i = 0; i < head_size; ++i) channels[i] = head + sizeof(T) * i * kPageTokens;
  transpose<T>(std::span(channels).first(head_size), kPageTokens, out, head_size * sizeof(T));
}

}  // namespace

PagePools::PagePools(const Plan& plan, bool int8, const std::vector<int>& pages)
    : int8_(int8), shapes_(shapes(plan, int8)) {
  for (size_t group = 0; group < shapes_.size(); ++group) {
    pools_.emplace_back(pages[group] * shapes_[group].bytes + kOverreadBytes);
  }
  std::vector<int64_t> offsets(shapes_.size());
  for (const KvCache& cache : plan.caches) {
    layers_.push_back({cache.group, offsets[cache.group], head_bytes(cache, int8)});
    offsets[cache.group] += layer_bytes(cache, int8);
  }
}

std::vector<PageShape> PagePools::shapes(const Plan& plan, bool int8) {
  std::vector<PageShape> shapes(plan.groups.size(), {.tokens = kPageTokens});
  for (const KvCache& cache : plan.caches) {
    shapes[cache.group].bytes += layer_bytes(cache, int8);
  }
  return shapes;
}

std::byte* PagePools::head(int cache, PageId page, int kv_head) const {
  const Layer& layer = layers_[cache];
  return start(layer.group, page) + layer.offset + kv_head * layer.head_bytes;
}

void PagePools::copy(const PageCopy& copy) const {
  std::memmove(start(copy.group, copy.to), start(copy.group, copy.from), shapes_[copy.group].bytes);
}

void PagePools::store(const Kernels& kernels, std::byte* head, const KvCache& cache, int token,
                      const float* key, const float* value) const {
  const int padded = round_up(cache.head_size, kBlock);
  if (cache.index) {
    const int64_t bytes = entry_bytes(padded, int8_);
    store_entry(kernels, key, padded, int8_, head + token * bytes);
    store_entry(kernels, value, padded, int8_, head + (kPageTokens + token) * bytes);
    return;
  }
  if (!int8_) {
    std::array<std::array<uint16_t, kMaxHeadSize>, 2> halves;
    kernels.narrow(key, padded, halves[0].data());
    kernels.narrow(value, padded, halves[1].data());
    place(halves[0].data(), halves[1].data(), cache, token, reinterpret_cast<uint16_t*>(head));
    return;
  }
  std::array<std::array<float, kMaxHeadSize / kBlock * kActivationBlockBytes / 4>, 2>
      rows;  // quantized `Activations`
  const auto codes = [&](int index) { return reinterpret_cast<std::byte*>(rows[index].data()); };
  kernels.quantize(key, padded, /*wide=*/false, codes(0));
  kernels.quantize(value, padded, /*wide=*/false, codes(1));
  place(codes(0), codes(1), cache, token, head);
  auto* scales =
      reinterpret_cast<uint16_t*>(head + int64_t{cache.sides()} * kPageTokens * cache.head_size) + token;
  for (const auto& row : std::span(rows).first(cache.sides())) {
    for (int block = 0; block < padded / kBlock; ++block, scales += kPageTokens) {
      *scales = float_to_f16(std::min(row[padded / 4 + block], 65504.0F));
    }
  }
}

const std::byte* PagePools::values(const std::byte* head, const KvCache& cache, std::byte* scratch) const {
  if (cache.latent == 0) return head + int64_t{kPageTokens} * cache.head_size * (int8_ ? 1 : 2);
  (int8_ ? transpose_keys<uint8_t> : transpose_keys<uint16_t>)(head, cache.head_size, scratch);
  return scratch;
}

int64_t PagePools::value_bytes(const KvCache& cache) {
  return cache.latent > 0 ? int64_t{2} * kPageTokens * cache.head_size + kOverreadBytes : 0;
}

int64_t PagePools::entry_bytes(int size, bool int8) {
  return int64_t{ceil_div(size, kBlock)} * (int8 ? kBlock + 4 : 2 * kBlock);
}

std::byte* PagePools::index_key(int cache, const KvCache& sizes, const Segment& segment, int block) const {
  const int per_page = kPageTokens / sizes.index.tokens;
  return head(cache, segment.pages[sizes.group][block / per_page], sizes.kv_heads) +
         block % per_page * entry_bytes(sizes.index.key_size, false);
}

}  // namespace ingot::cpu
