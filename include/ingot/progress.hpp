#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace ingot {

/// How far a piece of long work has come.
struct Progress {
  /// Later releases may add stages.
  enum class Stage { download, load, quantize, prefill };

  Stage stage = Stage::load;
  int64_t done = 0;  ///< Bytes, or tokens for `prefill`.
  int64_t total = 0;
  std::string_view item;  ///< The file being downloaded, or empty. Valid during the callback.
};

/// Stops work from another thread or a signal handler. Copies share one flag.
class CancelToken {
 public:
  void cancel() const noexcept { flag_->store(true); }
  bool cancelled() const noexcept { return flag_->load(); }

 private:
  std::shared_ptr<std::atomic<bool>> flag_ = std::make_shared<std::atomic<bool>>(false);
};

/// Watches one blocking call. Once cancelled, the call throws `ErrorCode::cancelled`.
struct Monitor {
  std::function<void(const Progress&)> on_progress;  ///< Optional. Runs on the calling thread.
  CancelToken cancel;
  /// Optional. Runs on the calling thread, with a line for the user whenever the call goes on otherwise than
  /// they would expect: on a slower device, with a shorter context, without a file, or after a long wait.
  std::function<void(std::string_view)> on_notice;
};

}  // namespace ingot
