#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/tokenizer.hpp"
#include "model/encoders/encoder.hpp"
#include "runtime/encoder/text_queue.hpp"
#include "text/chat/pair_template.hpp"

namespace ingot {

/// Turns texts into what an encoder reads. An error names the text at fault.
class EncoderInput {
 public:
  /// Throws if the tokenizer does not suit the model, or the context cannot hold a text.
  EncoderInput(const EncoderDefinition& definition, Tokenizer tokenizer, int vocabulary_size,
               int context_tokens);

  /// The table that `EncoderText::feature_rows` index. It reads weights.
  static std::vector<float> read_features(const EncoderDefinition& definition);

  std::vector<EncoderText> singles(std::string_view prompt, std::span<const std::string> texts, bool truncate,
                                   const CancelToken& cancel) const;
  /// `prompt` is the model's own instruction, if it has one.
  std::vector<EncoderText> pairs(std::string_view prompt, std::string_view query,
                                 std::span<const std::string> documents, const RerankOptions& options) const;

 private:
  /// `pairs` for a model that has a template.
  std::vector<EncoderText> written_pairs(std::string_view instruction, std::string_view query,
                                         std::span<const std::string> documents,
                                         const RerankOptions& options) const;
  /// The tokens that the template writes after the last text.
  std::vector<Token> find_ending(std::string_view instruction) const;
  std::vector<Token> encode(std::string_view text) const;
  std::vector<Token> tokenize(std::string_view prompt, std::string_view text, std::string_view name) const;
  /// `name` stands for the two in an error.
  EncoderText frame(std::span<const Token> first, std::span<const Token> second, bool truncate,
                    std::string_view name) const;

  Tokenizer tokenizer_;
  std::shared_ptr<const PairTemplate> template_;  // null unless it joins a pair, in place of the frame
  std::vector<Token> frame_;                      // as `tokenizing::Frame`
  std::vector<int> frame_types_;
  size_t added_tokens_ = 0;  // by the frame
  size_t context_tokens_;
  int vocabulary_size_;
  int positions_;  // 0 if the model has no table of them
  std::optional<int> padding_token_;
  std::optional<int> skipped_last_token_;
  bool lowercases_;
};

}  // namespace ingot
