#pragma once

#include <optional>
#include <span>

#include "engine/event_queue.hpp"
#include "engine/model_text.hpp"
#include "text/stop_matcher.hpp"
#include "text/stream_decoder.hpp"

namespace ingot {

/// Turns a reply's tokens into text events, and says where the reply stops. It does so on the worker's
/// thread, so that no step is spent past a stop string however slowly the events are read.
class ReplyStream : public EventQueue {
 public:
  /// `text` must outlive the request. `continued` is the prompt if the reply carries on its text.
  ReplyStream(const ModelText& text, const GenerateOptions& options, std::span<const Token> continued);

  bool on_token(ReadoutResult result) override;
  void on_finish(FinishReason reason, const Usage& usage) override;
  void on_error(const Error& error) override;

 private:
  void flush();

  std::span<const Token> end_tokens_;
  std::optional<StreamDecoder> decoder_;  // absent with random weights
  StopMatcher stops_;
  bool ignore_eos_;
  int min_tokens_;
  int generated_ = 0;
};

}  // namespace ingot
