#include "server/block_writer.hpp"

#include <fmt/core.h>

#include <utility>

namespace ingot::server {

void BlockWriter::take(size_t /*choice*/, Event event, std::string& out) {
  if (event.kind == Event::Kind::finish) {
    close_block(/*cut=*/event.finish_reason == FinishReason::length, out);
    finish_ = std::move(event);
    return;
  }
  const bool is_call = event.kind == Event::Kind::tool_call;
  const std::string& piece = is_call ? event.call.arguments : event.text;
  if (!is_call && piece.empty()) return;
  if (!open_ || blocks_.back().kind != event.kind ||
      (is_call && blocks_.back().call_index != event.call_index)) {
    close_block(/*cut=*/false, out);
    blocks_.push_back(
        {.kind = event.kind, .id = event.call.id, .name = event.call.name, .call_index = event.call_index});
    open_ = true;
    if (stream_) stream_open(out);
  }
  blocks_.back().text += piece;
  if (stream_ && !piece.empty()) stream_piece(piece, out);
}

void BlockWriter::close_block(bool cut, std::string& out) {
  if (!std::exchange(open_, false)) return;
  blocks_.back().cut = cut;
  if (stream_) stream_close(out);
}

void BlockWriter::append_event(std::string& out, std::string_view type, std::string_view members) {
  out += fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}{2}\n\n", type, members == "{}" ? "" : ",",
                     members.substr(1));
}

}  // namespace ingot::server
