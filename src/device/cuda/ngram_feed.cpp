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

NgramFeed::~NgramFeed() {
  cudaStreamSynchronize(stream_.get());
}

void NgramFeed::send(const Queue& queue, const Batch& batch, Order& order) {
  constexpr const char* kAction = "look up n-grams";
  // A step that failed to start was never waited for.
  check(cudaEventSynchronize(order.filled.get()), kAction);
  if (order.rows.bytes() == 0) order.rows = Buffer::on_host(program_.ngram_floats * int64_t{sizeof(float)});
  order.feed = this;
  order.failure = nullptr;
  order.batch = {.tokens = batch.tokens};
  for (const Segment& segment : batch.segments) {
    order.batch.segments.push_back({.slot = segment.slot,
                                    .length = segment.length,
                                    .state_in = segment.state_in,
                                    .state_out = segment.state_out,
                                    .has_drafts = segment.has_drafts,
                                    .draft_states = segment.draft_states});
  }
  if (std::ranges::count(batch.tokens, kLastSample) > 0) {
    check(cudaEventRecord(sampled_.get(), queue.stream), kAction);
    check(cudaStreamWaitEvent(stream_.get(), sampled_.get()), kAction);
    check(cudaMemcpyAsync(last_samples_.data(), program_.last_samples, last_samples_.bytes(),
                          cudaMemcpyDeviceToHost, stream_.get()),
          kAction);
  }
  const auto fill = [](void* given) {
    Order& own = *static_cast<Order*>(given);
    try {
      own.feed->look_up(own);
    } catch (...) {
      own.failure = std::current_exception();
    }
  };
  check(cudaLaunchHostFunc(stream_.get(), fill, &order), kAction);
  check(cudaEventRecord(order.filled.get(), stream_.get()), kAction);
}

void NgramFeed::look_up(const Order& order) {
  for (const NgramTable& table : program_.ngrams) {
    read_ngram_rows(table, states_.advance(table.op, order.batch, last_samples_.data<Token>()),
                    order.rows.data<float>() + table.first);
  }
}

}  // namespace ingot::cuda
