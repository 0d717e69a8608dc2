#pragma once

#include <string>

#include "text/reply/input.hpp"

namespace ingot {

/// What stands before `<|message|>` in the harmony format: a role, a channel, a recipient and a content type.
class HarmonyHeader {
 public:
  /// Reads a little of an input that is ready. Text that belongs in no header ends this one.
  void step(ReplyInput& input);

  bool ended() const { return ended_; }
  /// Whether there was any header at all.
  bool found() const { return found_; }
  bool is_analysis() const { return is_analysis_; }
  /// Empty if the message is for the user.
  const std::string& recipient() const { return recipient_; }

 private:
  bool ended_ = false;
  bool found_ = false;
  bool is_analysis_ = false;
  std::string recipient_;
};

}  // namespace ingot
