#pragma once

#include <memory>
#include <string_view>

#include "text/reply/call_reader.hpp"

namespace ingot {

/// Reads what follows a marker such as `<tool_call>`: one call or a list of them, in any form, and the
/// closer. Models borrow each other's forms, and each is plain from its first bytes.
class CallBlock {
 public:
  /// With `name`, the block is the arguments of one call.
  CallBlock(const CallSite& site, bool parallel, std::string_view name = {});

  /// Reads a little of an input that is ready.
  void step(ReplyInput& input);
  /// The turn has ended.
  void close(ReplyInput& input);
  /// The reply was cut short.
  void cut();

  bool ended() const { return ended_; }
  /// Of those that have begun. A block that ends with none has written nothing.
  int calls() const { return calls_ + (reader_ && reader_->begun() ? 1 : 0); }
  /// Whether the model itself closed the arguments of each call.
  bool complete() const { return complete_; }
  bool in_arguments() const { return reader_ && reader_->begun() && !reader_->complete(); }
  /// The text up to this place was tried as one more call, and was none.
  size_t tried() const { return tried_; }

 private:
  void read_between(ReplyInput& input);
  std::unique_ptr<CallReader> reader_at_name(ReplyInput& input) const;
  bool eat_punctuation(ReplyInput& input);
  void end_call(ReplyInput& input);

  CallSite site_;
  bool parallel_;
  std::unique_ptr<CallReader> reader_;
  size_t call_start_ = 0;
  size_t tried_ = 0;
  int calls_ = 0;
  bool fenced_ = false;
  bool listed_ = false;
  bool complete_ = true;
  bool ended_ = false;
};

}  // namespace ingot
