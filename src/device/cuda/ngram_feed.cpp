#include "device/cuda/ngram_feed.hpp"

#include <algorithm>
#include <future>

namespace ingot::cuda {
namespace {

/// Each is a read of a file, so a prompt's are shared between threads.
void read_ngram_rows(const NgramTable& table, const std::vector<int32_t>& found, float* out) {
  constexpr int64_t kLeastReads = 1024;
  constexpr int64_t kMostReaders = 16;
  const Weight& weight = *table.op.table;
  const int64_t heads = std::ssize(table.op.heads);
  const int64_t readers = std::clamp<int64_t>(std::ssize(found) / kLeastReads, 1, kMostReaders);
  const auto read = [&](int64_t reader) {
    for (int64_t i = std::ssize(found) * reader / readers; i < std::ssize(found) * (reader + 1) / readers;
         ++i)
      read_floats(weight, found[i], 1, out + i / heads * table.stride + i % heads * weight.columns());
  };
  std::vector<std::future<void>> others;
  for (int64_t reader = 1; reader < readers; ++reader)
    others.push_back(std::async(std::launch::async, read, reader));
  read(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

NgramFeed::NgramFeed(const Program& program, const StepLimits& limits)
    : program_(program), last_samples_(Buffer::on_host(limits.segments * int64_t{sizeof(Token)})) {}

void NgramFeed::look_up(const Queue& queue, const Batch& batch, float* rows) {
  if (std::ranges::count(batch.tokens, kLastSample) > 0) {
    check(cudaMemcpyAsync(last_samples_.data(), program_.last_samples, last_samples_.bytes(),
                          cudaMemcpyDeviceToHost, queue.stream),
          "fetch the last samples");
    check(cudaStreamSynchronize(queue.stream), "run a step");
  }
  for (const NgramTable& table : program_.ngrams)
    read_ngram_rows(table, states_.advance(table.op, batch, last_samples_.data<Token>()), rows + table.first);
}

}  // namespace ingot::cuda
