#include "engine/model_images.hpp"

#include "base/fail.hpp"

namespace ingot {

ModelImages::ModelImages(const ModelDefinition& /*definition*/, int /*most_tokens*/) {}

int ModelImages::most_tokens() const {
  return 0;
}

LaidOutPrompt ModelImages::lay_out(std::vector<Token> prompt, std::span<const Image> images) const {
  if (!images.empty()) fail(ErrorCode::unsupported, "this model cannot take images");
  return {.tokens = std::move(prompt)};
}

std::vector<PromptImage> ModelImages::decode(std::span<const LaidOutPrompt::Slot> /*slots*/) const {
  return {};
}

}  // namespace ingot
