#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace ingot::server {

/// What one request holds of the memory that all requests share. Copies are one share, which is given back
/// with the last of them. Any thread may add to it.
class HeldBytes {
 public:
  /// Must outlive its shares.
  struct Total {
    size_t limit = 0;
    std::atomic<size_t> bytes = 0;
  };

  /// A share below this is never refused, so ordinary requests get through while large ones fill the limit.
  static constexpr size_t large = size_t{64} << 10;

  /// Counts nothing.
  HeldBytes() = default;
  explicit HeldBytes(Total& total) : share_(std::make_shared<Share>(total)) {}

  void add(size_t bytes) const noexcept;
  /// Gives back early some of what was added.
  void remove(size_t bytes) const noexcept;
  /// What one request's images, schemas and replies may take: half of the limit, so that it never fills that.
  size_t most_for_one() const noexcept { return share_ ? share_->total.limit / 2 : SIZE_MAX; }
  /// Whether the request is to be refused, with `excess` as the reason.
  bool is_too_much() const noexcept;
  std::string excess() const;
  static constexpr const char* excess_code = "memory_full";

 private:
  struct Share {
    explicit Share(Total& whole) : total(whole) {}
    ~Share() { total.bytes -= bytes; }

    Total& total;
    std::atomic<size_t> bytes = 0;
  };

  std::shared_ptr<Share> share_;
};

}  // namespace ingot::server
