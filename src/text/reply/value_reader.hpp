#pragma once

#include <string>
#include <string_view>

#include "text/reply/input.hpp"
#include "text/reply/types.hpp"

namespace ingot {

/// Reads one value and writes it as JSON, as it comes. It reads JSON, Python's literals and Gemma's notation,
/// and mends commas, quotes and brackets that a model left out or put in.
class ValueReader {
 public:
  /// Outside a string, the marker `closer` ends the value. `schema`, if any, types the members of an object.
  /// The value lies within `outer` brackets that others write.
  explicit ValueReader(std::string_view closer, const ToolSchema* schema = nullptr, size_t outer = 0)
      : closer_(closer), schema_(schema), outer_(outer) {}

  /// For what follows `keyword=` in a call in Python, which has tuples and more escapes and quotes. It writes
  /// nothing if the value is missing. Without a `closer`, any text may follow the list of calls.
  static ValueReader of_keyword(std::string_view closer, JsonTypes types);

  /// Reads a little of an input that is ready. Throws past `kDeepestArguments`.
  void step(ReplyInput& input, std::string& json);
  /// Closes whatever is open.
  void close(std::string& json);
  /// Writes what was held back, and closes nothing.
  void cut(std::string& json) const;
  bool done() const { return done_; }

 private:
  void read_between(ReplyInput& input, std::string& json);
  void read_word(ReplyInput& input, std::string& json);
  void read_string(ReplyInput& input, std::string& json);
  bool string_ends(ReplyInput& input) const;
  bool argument_ends(ReplyInput& input, size_t offset) const;
  bool quote_is_missing(ReplyInput& input) const;
  bool word_ends(ReplyInput& input, bool is_literal) const;
  bool member_follows(ReplyInput& input, size_t offset, bool is_text) const;
  bool declares_key_at(ReplyInput& input, size_t offset) const;
  bool value_may_end(ReplyInput& input, size_t offset) const;
  bool next_string_opens(ReplyInput& input) const;
  bool closes_unopened(ReplyInput& input, std::string_view quote) const;
  std::string_view unopened_quote(ReplyInput& input) const;
  void begin_item(std::string& json);
  void end_word(std::string& json);
  void end_string(std::string& json);
  void end_item();
  void end_container(std::string& json);
  std::string_view opening_brackets() const { return python_ ? "{[(" : "{["; }
  std::string_view closing_brackets() const { return python_ ? "}])" : "}]"; }
  bool expects_key() const { return open_.ends_with('}') && !after_key_; }

  std::string_view closer_;
  const ToolSchema* schema_;
  size_t outer_;
  bool python_ = false;
  std::string open_;        // The brackets that would close the open containers.
  bool first_ = true;       // The innermost has no item yet.
  bool after_key_ = false;  // The innermost awaits a member's value.
  std::string_view quote_;  // Of the open string.
  bool in_word_ = false;
  bool holding_ = false;  // The open string is a key, or may stand for another type.
  std::string held_;      // The open word, or the open string in JSON.
  JsonTypes types_;       // Of the next value.
  bool done_ = false;
};

}  // namespace ingot
