// Which texts go into an encoder's next step. It has no thread and no lock.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ingot/error.hpp"
#include "ingot/progress.hpp"
#include "plan/batch.hpp"

namespace ingot {

struct EncoderText {
  std::vector<Token> tokens;          // at least one
  std::vector<int32_t> feature_rows;  // for each token, its row of `EncoderLayout::features`, if any
};

/// Its functions are called on the worker's thread.
struct EncoderRequest {
  std::vector<EncoderText> texts;  // at least one
  CancelToken cancel;
  /// Takes the head's result for one text. If it throws, the request ends with that error.
  std::function<void(size_t text, std::span<const float> values)> take;
  /// Called once, after the last text or with an error. It must not throw.
  std::function<void(const std::optional<Error>&)> end;
};

class TextQueue {
 public:
  struct Entry {
    EncoderRequest request;
    size_t started = 0;  // texts
    std::optional<Error> error;
  };
  struct Choice {
    Entry* entry = nullptr;
    size_t index = 0;

    const EncoderText& text() const { return entry->request.texts[index]; }
  };

  void add(EncoderRequest request) { entries_.push_back({std::move(request)}); }
  int size() const { return static_cast<int>(entries_.size()); }

  /// The requests take turns, a text at a time, so a short one does not wait for a long one to end. The step
  /// has at most `most_rows`, unless its first text alone has more.
  std::vector<Choice> choose(int most_rows, int most_texts);
  /// Gives an error to each request that has none yet.
  void fail_all(const Error& error);
  /// Between steps: takes out the requests that are done, have failed or are cancelled.
  std::list<Entry> take_ended() noexcept;

 private:
  std::list<Entry> entries_;
};

}  // namespace ingot
