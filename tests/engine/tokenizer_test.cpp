#include "ingot/tokenizer.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

TEST(Tokenizer, AddsTheTokensThatOnlyItsConfigLists) {
  const TempFolder folder;
  folder.write("tokenizer.json", R"({
      "model": {"vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5, "g": 6, "h": 7}, "merges": []},
      "added_tokens": [{"id": 8, "content": "<end>", "special": true}], "decoder": {"type": "Fuse"}})");
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {
      "8": {"content": "<end>", "special": true}, "9": {"content": "<think>", "special": false},
      "10": {"content": "<pad>", "special": true}}})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  const std::vector<Token> tokens = tokenizer.encode("a<pad><think>b<end>", false);
  EXPECT_EQ(tokens, (std::vector<Token>{0, 10, 9, 1, 8}));
  EXPECT_EQ(tokenizer.decode(tokens, true), "a<think>b");

  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"9": {}}})");
  EXPECT_ERROR(Tokenizer::load(folder.path()), ErrorCode::bad_checkpoint, "9.content is missing");
}

}  // namespace
}  // namespace ingot
