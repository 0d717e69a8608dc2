#include "runtime/cache/row_key.hpp"

#include <cstddef>
#include <utility>

namespace ingot {
namespace {

constexpr std::size_t kMostRecent = 1 << 15;

}  // namespace

RowKey ImageKeys::key_of(const Digest& digest) {
  if (const auto found = recent_.find(digest); found != recent_.end()) return found->second;
  const auto earlier = earlier_.find(digest);
  const RowKey key = earlier != earlier_.end() ? earlier->second : --last_;
  if (recent_.size() == kMostRecent) earlier_ = std::exchange(recent_, {});
  return recent_[digest] = key;
}

}  // namespace ingot
