#pragma once

#include <array>
#include <csignal>

#include "ingot/progress.hpp"

namespace ingot::cli {

/// While it lives, SIGINT (Ctrl-C), SIGTERM and SIGHUP cancel its token, so that work can clean up. Ctrl-C
/// pressed again, a second or more later, ends the process. Only one may live at a time.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  const CancelToken& token() const { return token_; }
  /// Throws `ErrorCode::cancelled` if a signal came.
  void check() const;
  /// The signal that the latest `Interrupt` caught, or 0.
  static int caught();

 private:
  static constexpr std::array<int, 3> signals = {SIGINT, SIGTERM, SIGHUP};

  CancelToken token_;
  std::array<struct sigaction, signals.size()> previous_{};
};

}  // namespace ingot::cli
