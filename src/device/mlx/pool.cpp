#include "device/mlx/pool.hpp"

#include <algorithm>
#include <numeric>

#include "device/mlx/chain.hpp"
#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {
namespace {

/// Growing waits for the device, so a pool grows by at least this much.
constexpr int kGrowthPages = 8;

/// Channels that share an int8 scale.
int scale_group(const KvCache& cache) {
  return std::gcd(std::gcd(cache.head_size, cache.latent), 32);
}

/// Inputs: keys, values, and which of the two is wanted. A value that is not finite becomes 0 and makes its
/// key NaN, which a mask hides from others and which still fails its own sequence.
Arrays finite_entries(const Arrays& in) {
  const mx::array poison = mx::subtract(in[1], in[1]);
  const mx::array values = mx::where(mx::equal(poison, poison), in[1], mx::array(0, in[1].dtype()));
  return {mx::where(in[2], in[0] + poison, values)};
}

/// Inputs: the largest magnitude of each group.
Arrays int8_scales(const Arrays& in) {
  return {mx::astype(mx::maximum(mx::astype(in[0], mx::float32) / 127, mx::array(1e-7F)), in[0].dtype())};
}

/// Inputs: floats, scales.
Arrays encode_int8(const Arrays& in) {
  const mx::array codes = mx::round(mx::astype(in[0], mx::float32) / mx::astype(in[1], mx::float32));
  return {mx::astype(mx::clip(codes, mx::array(-127.0F), mx::array(127.0F)), mx::int8)};
}

/// Inputs: codes, scales.
Arrays decode_int8(const Arrays& in) {
  return {mx::astype(in[0], in[1].dtype()) * in[1]};
}

Arrays to_int8(const mx::array& entries, int scale_count) {
  const mx::array groups = mx::unflatten(entries, -1, {scale_count, -1});
  const mx::array scales = fused(int8_scales, {mx::max(mx::abs(groups), -1, true)});
  return {mx::flatten(fused(encode_int8, {groups, scales}), -2, -1), mx::squeeze(scales, -1)};
}

mx::array from_int8(const mx::array& codes, const mx::array& scales) {
  const mx::array groups = mx::unflatten(codes, -1, {scales.shape(-1), -1});
  return mx::flatten(fused(decode_int8, {groups, mx::expand_dims(scales, -1)}), -2, -1);
}

}  // namespace

int64_t Pool::page_bytes(const KvCache& cache, bool int8) {
  const int size = cache.head_size;
  return int64_t{cache.sides()} * cache.kv_heads * kPageTokens *
         (int8 ? size + 2 * size / scale_group(cache) : 2 * size);
}

Pool::Pool(const KvCache& cache, int most_pages, mx::Dtype type, bool int8)
    : sides_(cache.sides()), kv_heads_(cache.kv_heads), latent_(cache.latent), most_pages_(most_pages) {
  if (int64_t{most_pages} * std::max(kPageTokens, 2 * kv_heads_) > std::numeric_limits<int32_t>::max()) {
    fail(ErrorCode::unsupported, "MLX cannot index a cache of {} pages: lower the memory budget", most_pages);
  }
  const auto add_plane = [&](int width, mx::Dtype plane_type) {
    planes_.push_back(mx::zeros({sides_, kv_heads_, 0, width}, plane_type));
  };
  add_plane(cache.head_size, int8 ? mx::int8 : type);
  if (int8) add_plane(cache.head_size / scale_group(cache), type);
}

void Pool::reserve(int pages) {
  if (pages <= this->pages()) return;
  const int length = with_headroom(round_up(pages, kGrowthPages), most_pages_) * kPageTokens;
  for (mx::array& plane : planes_) grow(plane, 2, length);
}

void Pool::add_parts(PageId page, std::vector<CellPart>& parts) {
  reserve(page + 1);
  for (const mx::array& plane : planes_) parts.push_back({plane, 2, page * kPageTokens, kPageTokens});
}

void Pool::clear() {
  for (mx::array& plane : planes_) plane = mx::zeros({sides_, kv_heads_, 0, plane.shape(3)}, plane.dtype());
}

mx::array Pool::entries_of(const mx::array& keys, const mx::array& values, mx::Dtype type) {
  const mx::Shape shape{keys.shape(0), 1, keys.shape(1), 1, keys.shape(2)};
  return fused(finite_entries,
               {mx::reshape(mx::astype(keys, type), shape), mx::reshape(mx::astype(values, type), shape),
                mx::array({true, false}, {2, 1, 1, 1})});
}

mx::array Pool::entries_of(const mx::array& keys, int latent, mx::Dtype type) {
  const mx::array all = mx::reshape(mx::astype(keys, type), {keys.shape(0), 1, keys.shape(1), 1, -1});
  const int rest = keys.shape(2) - latent;
  const mx::array values = narrow(all, 4, rest, latent);
  const mx::array poison = mx::subtract(values, values);  // as in `finite_entries`
  return mx::concatenate({narrow(all, 4, 0, rest) + mx::sum(poison, 4, true),
                          mx::where(mx::equal(poison, poison), values, mx::array(0, type))},
                         4);
}

Arrays Pool::write(const mx::array& entries, const Writes& writes) const {
  Arrays planes = planes_.size() == 1 ? Arrays{entries} : to_int8(entries, planes_[1].shape(3));
  for (size_t i = 0; i < planes.size(); ++i) {
    mx::array plane = alias(planes_[i]);
    if (writes.copy_from) {
      const mx::array copied =
          mx::gather(planes_[i], *writes.copy_from, 2, {sides_, kv_heads_, 1, plane.shape(3)});
      plane = mx::scatter(plane, *writes.copy_to, copied, 2);
    }
    planes[i] = mx::scatter(plane, writes.places, planes[i], 2);
  }
  return planes;
}

void Pool::check_in_place(const Arrays& planes) const {
  check_same_buffers(planes, planes_);
}

mx::array Pool::indices_of(const mx::array& runs, int tokens) const {
  const int per_head = pages() * (kPageTokens / tokens);
  const mx::array heads = mx::arange(0, sides_ * kv_heads_ * per_head, per_head);
  return mx::reshape(heads, {sides_, 1, kv_heads_, 1}) + mx::expand_dims(runs, 1);
}

mx::array Pool::page_indices(const Pass& pass) const {
  const int width = static_cast<int>(pass.pages.size()) / pass.sequences;
  return indices_of(upload(pass.pages, {pass.sequences, width}), kPageTokens);
}

Arrays Pool::read(const Arrays& planes, const Pass& pass, const std::optional<mx::array>& indices) const {
  return read(planes, pass, indices, kPageTokens);
}

Arrays Pool::read_blocks(const Arrays& planes, const mx::array& blocks, int tokens) const {
  const Pass all{.sequences = blocks.shape(0), .count = blocks.shape(1) * tokens};
  return read(planes, all, indices_of(blocks, tokens), tokens);
}

Arrays Pool::read(const Arrays& planes, const Pass& pass, const std::optional<mx::array>& indices,
                  int run_tokens) const {
  const int sequences = pass.sequences;
  const int first = pass.first + (pass.in_place ? pass.pages.front() * kPageTokens : 0);
  Arrays sides[2];
  for (mx::array plane : planes) {
    const int width = plane.shape(3);
    if (indices) {
      // Whole rows of a matrix are Metal's fastest gather, and attention takes this layout without a copy.
      const mx::array pages = mx::take(mx::reshape(plane, {-1, run_tokens * width}), *indices, 0);
      plane = mx::reshape(pages, {sides_ * sequences, kv_heads_, -1, width});
    }
    for (int side = 0; side < sides_; ++side) {
      sides[side].push_back(mx::slice(plane, {side * sequences, 0, first, 0},
                                      {(side + 1) * sequences, kv_heads_, first + pass.count, width}));
    }
  }
  const auto floats = [](const Arrays& side) {
    return side.size() == 1 ? side[0] : from_int8(side[0], side[1]);
  };
  const mx::array keys = floats(sides[0]);
  return {keys, latent_ > 0 ? narrow(keys, 3, keys.shape(3) - latent_, latent_) : floats(sides[1])};
}

}  // namespace ingot::mlx_device
