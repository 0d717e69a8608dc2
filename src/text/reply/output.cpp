#include "text/reply/output.hpp"

#include "text/reply/input.hpp"

namespace ingot {

void ReplyOutput::write(Channel& channel, ReplyPiece::Kind kind, char byte) {
  if (is_one_of(byte, kSpaces) && (channel.holds_space || channel.marked || !channel.begun)) {
    channel.space += byte;
    return;
  }
  if (std::exchange(channel.marked, false)) {
    // The indentation of a new line is the text's own.
    const size_t line = channel.space.rfind('\n');
    channel.space.erase(0, line == std::string::npos ? line : line + 1);
    if (channel.begun) add(kind, "\n");
  }
  channel.space += byte;
  add(kind, channel.space);
  channel.space.clear();
  channel.begun = true;
}

void ReplyOutput::finish() {
  if (!answer_.marked) add(ReplyPiece::Kind::text, std::exchange(answer_.space, {}));
}

void ReplyOutput::add(ReplyPiece::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({kind, {}});
  pieces_.back().text += text;
}

}  // namespace ingot
