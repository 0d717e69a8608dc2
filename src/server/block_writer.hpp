#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/completion.hpp"

namespace ingot::server {

/// A stretch of a reply that is all of one kind.
struct Block {
  Event::Kind kind = Event::Kind::text;  // Or `reasoning`, or `tool_call`.
  std::string text;                      // Of a call, its arguments.
  std::string id;
  std::string name;  // Of a call.
  int call_index = 0;
  bool cut = false;  // The reply ran out of tokens or failed in it.
};

/// For the APIs in which a reply is a list of blocks, each of which a stream opens, extends and closes.
class BlockWriter : public ReplyWriter {
 public:
  void take(size_t choice, Event event, std::string& out) final;

 protected:
  explicit BlockWriter(bool stream) : stream_(stream) {}

  /// These concern the last block, and are called only for a stream.
  virtual void stream_open(std::string& out) = 0;
  virtual void stream_piece(const std::string& piece, std::string& out) = 0;
  virtual void stream_close(std::string& out) = 0;

  /// Ends the last block, if it is open.
  void close_block(bool cut, std::string& out);
  const std::vector<Block>& blocks() const { return blocks_; }
  /// The `finish` event, once it has come.
  const Event& finish() const { return finish_; }

  /// `members` is the JSON text of an object, to which `type` is added.
  static void append_event(std::string& out, std::string_view type, std::string_view members);

 private:
  bool stream_;
  bool open_ = false;
  std::vector<Block> blocks_;
  Event finish_;
};

}  // namespace ingot::server
