#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ingot {

struct ReplyPiece {
  enum class Kind {
    reasoning,
    text,
    call,       ///< The name in a new call.
    arguments,  ///< More of the last call's JSON.
  };

  Kind kind = Kind::text;
  std::string text;
};

/// Gathers the pieces of a reply, and drops the white space that only frames a marker.
class ReplyOutput {
 public:
  /// If `markers_follow_text`, white space in the answer waits for what comes after it.
  explicit ReplyOutput(bool markers_follow_text) : answer_{.holds_space = markers_follow_text} {}

  void reasoning(char byte) { write(reasoning_, ReplyPiece::Kind::reasoning, byte); }
  void text(char byte) { write(answer_, ReplyPiece::Kind::text, byte); }
  void call(std::string_view name) { pieces_.push_back({ReplyPiece::Kind::call, std::string(name)}); }
  void arguments(std::string_view json) { add(ReplyPiece::Kind::arguments, json); }
  /// A marker stood here. Text on its two sides is joined by a line break.
  void mark() { reasoning_.marked = answer_.marked = true; }
  void finish();

  bool has_reasoning() const { return reasoning_.begun; }
  bool has_text() const { return answer_.begun; }
  std::vector<ReplyPiece> take() { return std::exchange(pieces_, {}); }

 private:
  struct Channel {
    bool holds_space = true;
    bool begun = false;   // It has had more than white space.
    bool marked = false;  // There has been a marker since.
    std::string space;
  };

  void write(Channel& channel, ReplyPiece::Kind kind, char byte);
  void add(ReplyPiece::Kind kind, std::string_view text);

  Channel reasoning_{.marked = true};
  Channel answer_;
  std::vector<ReplyPiece> pieces_;
};

}  // namespace ingot
