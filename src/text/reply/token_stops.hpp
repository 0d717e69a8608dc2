#pragma once

#include <span>
#include <string>
#include <vector>

#include "ingot/token.hpp"
#include "text/reply/stop_matcher.hpp"

namespace ingot {

/// Finds stop strings that spell a control token: a special one or a marker, which no text shows. It holds
/// back the tokens that may begin one.
class TokenStops {
 public:
  struct Spelled {
    Token token = 0;
    std::string bytes;
    bool is_control = false;
    size_t stop_bytes = 0;  ///< At its end, that belong to the stop string.
  };

  explicit TokenStops(std::span<const std::string> stops = {}) : matcher_(stops) {}

  /// Returns the tokens that are now known to begin before any stop string.
  std::vector<Spelled> push(Spelled token, bool may_stop);
  /// Returns the tokens that were held back.
  std::vector<Spelled> flush();
  /// The stop string that was completed, if any.
  const std::string& found() const { return matcher_.found(); }

 private:
  StopMatcher matcher_;
  std::vector<Spelled> held_;
  size_t cleared_bytes_ = 0;  // at the start of `held_`, which precede any stop string
};

}  // namespace ingot
