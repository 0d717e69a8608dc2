// A model whose logits are a hash of everything that its layers read, so that one wrong cache entry shows.
#pragma once

#include <deque>
#include <vector>

#include "runtime/scheduler.hpp"

namespace ingot {

constexpr int kFakeVocabulary = 6;
/// Never sampled. The logits after it are NaN.
constexpr Token kPoison = kFakeVocabulary;

/// The logits after each of `tokens`, computed without pages or slots.
std::vector<std::vector<float>> fake_logits(const SchedulerOptions& options, std::span<const Token> tokens,
                                            std::span<const PromptImage> images, bool is_long = false);

/// A tower of three stages that makes a token of each pixel.
constexpr ImageLayout fake_tower(bool whole, bool places) {
  return {{.pixels = 1, .block = 1}, /*stages=*/3, /*feature_width=*/2, whole, places};
}

/// Its pixels, and its digest, depend on its size and on `content`.
PromptImage fake_image(int position, int width, int height, int content);

inline int end_of(const PromptImage& image) {
  return image.position + image.picture->width * image.picture->height;
}

/// `options` with a cache on disk, and with the true sizes of pages and slots.
SchedulerOptions with_disk(SchedulerOptions options, const DiskOptions& disk);

/// Runs the model through page tables, as late as it may, but asks for masks as early as it may.
/// Throws `std::logic_error` if a batch breaks a rule. Its draft graph is the model itself, on the state that
/// it finds in the kept row.
class FakeExecutable : public Executable {
 public:
  FakeExecutable(SchedulerOptions options, int depth);

  int depth() const override { return depth_; }
  Ticket submit(const Batch& batch) override;
  StepResult wait(Ticket ticket) override;
  Features encode(const Picture& picture, int stage) override;
  /// The sizes of cells must be those that `with_disk` gives.
  void save(const CacheCell& cell, std::span<std::byte> bytes) override;
  void restore(const CacheCell& cell, std::span<const std::byte> bytes) override;

 private:
  std::vector<std::span<std::byte>> layers_of(const CacheCell& cell, size_t bytes);
  void check_shape(const Batch& batch) const;
  void check_writes(const Batch& batch) const;
  void check_states(const Batch& batch) const;
  std::vector<uint64_t> run_segment(const Segment& segment, std::span<const Token> tokens, bool guesses);
  bool uses_state(bool guesses) const { return !guesses || options_.drafts.model.value().has_state; }
  uint64_t state_before(const Segment& segment, bool guesses) const;

  struct KeptRow {
    int position = -1;
    uint64_t value = 0;  // as the first layer stores it
  };

  SchedulerOptions options_;
  int depth_;
  std::vector<std::vector<uint64_t>> layers_;  // [layer][page * page_tokens + offset]
  std::vector<uint64_t> states_;               // by state slot
  std::vector<Token> last_samples_;            // by slot
  std::vector<KeptRow> kept_;
  std::deque<Batch> batches_;
  Ticket waited_ = 0;
  const Picture* picture_ = nullptr;  // that the tower is reading
  int stage_ = 0;                     // that it ran last
};

}  // namespace ingot
