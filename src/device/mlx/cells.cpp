#include "device/mlx/cells.hpp"

#include <mlx/transforms.h>

#include <algorithm>

#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {

void save_parts(const std::vector<CellPart>& parts, std::span<std::byte> bytes) {
  Arrays copies;
  for (const CellPart& part : parts)
    copies.push_back(mx::contiguous(narrow(part.store, part.axis, part.first, part.count)));
  mx::eval(copies);
  std::byte* out = bytes.data();
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::span<std::byte> on_host = parts[i].on_host;
    out =
        std::copy_n(on_host.empty() ? copies[i].data<std::byte>() : on_host.data(), copies[i].nbytes(), out);
  }
}

void restore_parts(const std::vector<CellPart>& parts, std::span<const std::byte> bytes) {
  Arrays stores;
  Arrays written;
  for (const CellPart& part : parts) {
    mx::Shape shape = part.store.shape();
    const std::span<const std::byte> own = bytes.first(part.store.nbytes() / shape[part.axis] * part.count);
    bytes = bytes.subspan(own.size());
    if (!part.on_host.empty()) {
      std::ranges::copy(own, part.on_host.begin());
      continue;
    }
    shape[part.axis] = part.count;
    shape.insert(shape.begin(), 1);
    const mx::array raw(reinterpret_cast<const uint8_t*>(own.data()),
                        mx::Shape{static_cast<int>(own.size())});
    const mx::array values = mx::reshape(mx::view(raw, part.store.dtype()), std::move(shape));
    stores.push_back(part.store);
    written.push_back(mx::scatter(alias(part.store), upload(std::vector{part.first}), values, part.axis));
  }
  mx::eval(written);
  check_same_buffers(written, stores);
}

}  // namespace ingot::mlx_device
