#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/request.hpp"

namespace ingot {

/// Fetches a constrained request's masks for the device, which asks outside the worker's lock, and perhaps
/// for a row that ran ahead of the request's end.
class MaskSource {
 public:
  explicit MaskSource(std::shared_ptr<Listener> listener) : listener_(std::move(listener)) {}

  /// Null after `close` or a failure: nobody will take that token.
  TokenMask next();
  /// Once this returns, the listener is not being asked, and will not be again.
  void close();
  /// What the listener threw, if it did.
  std::optional<Error> failure() const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Listener> listener_;
  std::optional<Error> failure_;
};

}  // namespace ingot
