#include "cli/bench_round.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/fail.hpp"

namespace ingot::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// A step reads at least this many prompt tokens while any are left.
constexpr int64_t least_chunk_tokens = 16;

double seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// The engine stamps the events, so this thread may sleep through them and read them late.
struct Stream {
  Generation generation;
  std::vector<Clock::time_point> times;  // Of each token.

  /// Waits until there are `count` tokens or the reply has ended.
  void read(size_t count, const CancelToken& cancel) {
    while (times.size() < count) {
      const std::optional<Event> event = generation.next();
      if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
      if (!event) return;
      times.insert(times.end(), event->tokens.size(), event->time);
    }
  }

  /// The index of the last token at or before `time`.
  size_t token_at(Clock::time_point time, const CancelToken& cancel) {
    for (size_t index = 0;; ++index) {
      read(index + 2, cancel);
      if (index + 1 == times.size() || times[index + 1] > time) return index;
    }
  }
};

void time_decoding(std::vector<Stream>& streams, Clock::time_point start, size_t steps,
                   const CancelToken& cancel, Round& round) {
  std::vector<size_t> firsts;
  for (Stream& stream : streams) {
    const size_t first = firsts.emplace_back(stream.token_at(start, cancel));
    stream.read(first + steps + 1, cancel);
    steps = std::min(steps, stream.times.size() - first - 1);
  }
  if (steps == 0) {
    fail(ErrorCode::invalid_argument,
         "the {} streams never decoded together: use fewer, or raise --memory or --context", streams.size());
  }
  for (size_t i = 0; i < streams.size(); ++i) {
    const auto* times = &streams[i].times[firsts[i]];
    round.decode_tokens_per_second += static_cast<double>(steps) / seconds(times[steps] - times[0]);
    round.decode_context_tokens +=
        static_cast<double>(2 * firsts[i] + steps + 1) / static_cast<double>(2 * streams.size());
  }
}

}  // namespace

Round run_round(const Model& model, const std::vector<std::vector<Token>>& prompts, int generate,
                const Sampling& sampling, const CancelToken& cancel) {
  const int64_t length = std::ssize(prompts[0]);
  const int64_t prompt_tokens = length * std::ssize(prompts);
  // The first streams decode while the others' prompts are read, and must still be going when those end.
  const int64_t head_start =
      generate > 1 && prompts.size() > 1 ? prompt_tokens / least_chunk_tokens + std::ssize(prompts) : 0;
  const GenerateOptions options{
      .sampling = sampling,
      .max_tokens = static_cast<int>(std::min<int64_t>(generate + head_start, model.context_tokens())),
      .ignore_eos = true,
      .cancel = cancel};
  // Started one by one, the first could end before the last had begun.
  const std::vector<Prompt> together(prompts.begin(), prompts.end());
  std::vector<Stream> streams;
  const auto submitted = Clock::now();
  streams.reserve(prompts.size());
  for (Generation& generation : model.prepare(together, 1, options).start())
    streams.push_back({std::move(generation)});
  auto all_started = submitted;
  for (Stream& stream : streams) {
    stream.read(1, cancel);
    all_started = std::max(all_started, stream.times.at(0));
  }
  Round round{
      .prefill_tokens_per_second = static_cast<double>(prompt_tokens) / seconds(all_started - submitted),
      .decode_context_tokens = static_cast<double>(length)};
  if (generate > 1) time_decoding(streams, all_started, generate - 1, cancel, round);
  // The next round starts on an idle device.
  streams.clear();
  for (ModelStats stats = model.stats(); stats.running + stats.waiting > 0; stats = model.stats())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return round;
}

}  // namespace ingot::cli
