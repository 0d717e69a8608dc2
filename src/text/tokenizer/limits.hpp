#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace ingot::tokenizing {

// What a file may hold. Gemma's, the largest in use, has 33 MB, 262,144 tokens and 6,415 added ones.
constexpr size_t max_file_bytes = size_t{256} << 20;
constexpr size_t max_settings_bytes = size_t{64} << 20;  // All but the vocabulary and the merges.
constexpr int max_json_depth = 32;
constexpr int32_t max_id = (1 << 23) - 1;  // Tables are indexed by id.
constexpr size_t max_token_bytes = 8192;
constexpr size_t max_piece_bytes = 256;  // Of WordPiece and Unigram, which may try this many at each byte.
constexpr size_t max_added_token_bytes = 1024;  // The search may compare this many at each byte of a text.
constexpr size_t max_pattern_bytes = 16384;
constexpr size_t max_sequence_steps = 128;
constexpr size_t max_template_tokens = 1024;

constexpr size_t max_text_bytes = size_t{256} << 20;

/// What a file's steps may make of one text. Its patterns could otherwise backtrack, and its replacements
/// multiply, without end.
class Allowance {
 public:
  /// Published pipelines take under 60 steps a byte, and NFKC with bytes after it grows a text 22-fold.
  static constexpr int64_t steps_per_byte = 256;
  static constexpr size_t growth = 32;

  /// The `spare_steps` let a pattern be quadratic on a run of a few thousand characters, as `\s+$` is.
  explicit Allowance(size_t text_bytes, int64_t spare_steps = 20'000'000)
      : most_bytes_(std::min(growth * text_bytes + 256, size_t{1} << 30)),  // Positions have 32 bits.
        steps_(steps_per_byte * static_cast<int64_t>(text_bytes + 1) + spare_steps) {}

  /// A step is a byte passed over or an item of a pattern tried. Returns whether any are left.
  bool try_spend(size_t steps) { return (steps_ -= static_cast<int64_t>(steps)) >= 0; }
  void spend(size_t steps);
  /// Throws unless the text may grow to this size.
  void check_size(size_t bytes) const;

 private:
  size_t most_bytes_;
  int64_t steps_;
};

}  // namespace ingot::tokenizing
