#include "device/cuda/ngram_feed.hpp"

#include <algorithm>
#include <future>

namespace ingot::cuda {
namespace {

int64_t row_bytes_of(const NgramTable& table) {
  return table.stride * int64_t{sizeof(float)};
}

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
    : program_(program), last_samples_(Buffer::on_host(limits.segments * int64_t{sizeof(Token)})) {
  for (const NgramTable& table : program.ngrams)
    rows_.push_back(Buffer::on_host(limits.rows * row_bytes_of(table)));
}

void NgramFeed::send(const Queue& queue, const Batch& batch, Order& order) {
  constexpr const char* kAction = "look up n-grams";
  order = {this, Batch{.tokens = batch.tokens, .segments = batch.segments}};
  check(cudaMemcpyAsync(last_samples_.data(), program_.last_samples, last_samples_.bytes(),
                        cudaMemcpyDeviceToHost, queue.stream),
        kAction);
  const auto fill = [](void* given) {
    Order& own = *static_cast<Order*>(given);
    try {
      own.feed->look_up(own.batch);
    } catch (...) {
      own.failure = std::current_exception();
    }
  };
  check(cudaLaunchHostFunc(queue.stream, fill, &order), kAction);
  for (size_t i = 0; i < rows_.size(); ++i) {
    const NgramTable& table = program_.ngrams[i];
    check(cudaMemcpyAsync(table.rows, rows_[i].data(), batch.tokens.size() * row_bytes_of(table),
                          cudaMemcpyHostToDevice, queue.stream),
          kAction);
  }
}

void NgramFeed::look_up(const Batch& batch) {
  for (size_t i = 0; i < rows_.size(); ++i) {
    const NgramTable& table = program_.ngrams[i];
    read_ngram_rows(table, states_.advance(table.op, batch, last_samples_.data<Token>()),
                    rows_[i].data<float>());
  }
}

}  // namespace ingot::cuda
