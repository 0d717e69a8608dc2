#pragma once

#include <string>

#include "cli/chat/conversation.hpp"
#include "cli/reply_printer.hpp"

namespace ingot::cli {

/// Such as "1 turn" or "2 turns".
std::string count_of(int64_t count, std::string_view noun);

/// What the replies of a chat have cost.
class Statistics {
 public:
  void add(const TimedReply& reply);
  /// One line on the latest reply, without its end.
  std::string summary(const Model& model) const;
  /// Several lines, for /stats.
  std::string report(const Model& model, const Conversation& conversation) const;

 private:
  TimedReply latest_;  // Without its text and tokens.
  int replies_ = 0;
  int64_t generated_tokens_ = 0;
};

}  // namespace ingot::cli
