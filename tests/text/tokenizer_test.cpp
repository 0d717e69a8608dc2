#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "support/expect_error.hpp"
#include "text/stream_decoder.hpp"
#include "text/tokenizer/text_tokenizer.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<Token>;

/// Written by make_tokenizer_cases.py.
const Json& cases() {
  static const Json all = Json::parse(read_text_file("tests/text/tokenizer_cases.json"));
  return all;
}

Json document_of(const std::string& name) {
  const Json& variant = cases()["variants"][name];
  Json document = cases()["bases"][variant["base"].get<std::string>()];
  document.merge_patch(variant["patch"]);
  return document;
}

TextTokenizer load(const std::string& name, const char* patch = "{}") {
  Json document = document_of(name);
  document.merge_patch(Json::parse(patch));
  return {document.dump(), "tokenizer.json"};
}

Tokens byte_tokens(const TextTokenizer& tokenizer, std::string_view bytes) {
  Tokens tokens;
  for (const char byte : bytes) {
    Token token = 0;
    while (token < tokenizer.size() && tokenizer.token_bytes(token) != std::string(1, byte)) ++token;
    tokens.push_back(token);
  }
  return tokens;
}

TEST(Tokenizer, MatchesTheReferenceWithEveryPipeline) {
  ASSERT_FALSE(cases()["variants"].empty());
  for (const auto& [name, variant] : cases()["variants"].items()) {
    const TextTokenizer tokenizer = load(name);
    for (size_t i = 0; i < cases()["texts"].size(); ++i) {
      SCOPED_TRACE(name + ", text " + std::to_string(i));
      const Tokens ids = variant["expected"][i]["ids"];
      EXPECT_EQ(tokenizer.encode(cases()["texts"][i].get<std::string>(), true), ids);
      EXPECT_EQ(tokenizer.decode(ids, false), variant["expected"][i]["decoded"].get<std::string>());
    }
  }
}

TEST(Tokenizer, ReadsIndentedFilesWithEscapes) {
  const TextTokenizer escaped(document_of("gpt2").dump(1, '\t', /*ensure_ascii=*/true), "tokenizer.json");
  const auto text = cases()["texts"][4].get<std::string>();
  EXPECT_EQ(escaped.encode(text, true), load("gpt2").encode(text, true));
}

TEST(Tokenizer, AddsAndSkipsSpecialTokensOnRequest) {
  const TextTokenizer tokenizer = load("llama3");
  Tokens expected = tokenizer.encode("the", false);
  expected.insert(expected.begin(), tokenizer.find("<s>"));
  EXPECT_EQ(tokenizer.encode("the", true), expected);
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("<l>the", true), true), "<l>the");
  EXPECT_EQ(tokenizer.find("no such token"), -1);
}

TEST(Tokenizer, IdsOutsideTheVocabularyDecodeToNothing) {
  const TextTokenizer tokenizer = load("mistral");
  Tokens tokens = tokenizer.encode("the", false);
  tokens.insert(tokens.begin(), {tokenizer.size(), -1, INT32_MAX});
  EXPECT_EQ(tokenizer.decode(tokens, false), "the");
  EXPECT_EQ(tokenizer.token_bytes(tokenizer.size()), "");
  EXPECT_NE(tokenizer.token_bytes(tokenizer.size() - 1), "");
}

// Quadratic work on any of these would take minutes.
TEST(Tokenizer, LongRunsSurviveARoundTrip) {
  for (const char* name : {"qwen2", "gpt_oss", "gemma"}) {
    const TextTokenizer tokenizer = load(name);
    for (const char* unit : {"the", "A", "\t", " \n", "\u0323"}) {
      std::string text;
      while (text.size() < 300'000) text += unit;
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false), false) == text) << name << unit;
    }
  }
}

TEST(Tokenizer, APatternMayOutgrowTheJitStack) {
  const TextTokenizer tokenizer = load("gpt2", R"({"pre_tokenizer": {"pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "(a|bc)+"}, "behavior": "Removed"}]}})");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(std::string(50'000, 'a') + "x", false), false), "x");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_ERROR(load("gpt2").encode("caf\xE9 ", true), ErrorCode::invalid_argument, "0xE9 at offset 3");
}

TEST(Tokenizer, RefusesWhatItLacksByName) {
  const std::vector<std::pair<const char*, const char*>> patches = {
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"normalizer": {"type": "Precompiled"}})", "Precompiled"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "\\h+"}, "content": ""}})", "'\\h'"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"decoder": {"type": "Strip"}})", "Strip"},
  };
  for (const auto& patch : patches)
    EXPECT_ERROR(load("gpt2", patch.first), ErrorCode::unsupported, patch.second);
}

TEST(Tokenizer, RefusesInconsistentFiles) {
  const std::vector<std::pair<const char*, const char*>> patches = {
      {R"({"model": null})", "tokenizer.json: 'model'"},
      {R"({"model": {"vocab": {"a": -1}}})", "id of token 'a'"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "id of token 'a'"},
      {R"({"model": {"merges": [["a", "b", "c"]]}})", "merge 1 is not a pair"},
      {R"({"model": {"merges": ["t h", "e"]}})", "merge 2 is not a pair"},
      {R"({"model": {"merges": ["q q"]}})", "'qq'"},
      {R"({"added_tokens": [7]})", "'content'"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}, "content": ""}})", "'(' is invalid"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<x>"}}]}})",
       "'<x>'"},
  };
  for (const auto& patch : patches)
    EXPECT_ERROR(load("gpt2", patch.first), ErrorCode::bad_checkpoint, patch.second);
  EXPECT_ERROR(TextTokenizer("{\"a\":" + std::string(1000, '['), "f"), ErrorCode::bad_checkpoint, "deep");
  EXPECT_ERROR(TextTokenizer("{\"\xFF\": 1}", "f"), ErrorCode::bad_checkpoint, "invalid JSON");
}

TEST(Tokenizer, RefusesAFileCutAnywhere) {
  const std::string text =
      R"({"version": "1\"", "model": {"vocab": {"\\": 0, "\\\\": 1}, "merges": [["\\", "\\"]]}})";
  EXPECT_EQ(TextTokenizer(text, "f").encode("\\\\\\", true), (Tokens{1, 0}));
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_ERROR(TextTokenizer(text.substr(0, size), "f"), ErrorCode::bad_checkpoint, "truncated");
  }
}

TEST(StreamDecoder, ACharacterArrivesWholeWithItsLastByte) {
  for (const char* name : {"gpt2", "llama2"}) {
    const TextTokenizer tokenizer = load(name);
    StreamDecoder decoder(tokenizer, false);
    std::vector<std::string> pieces;
    for (const Token token : byte_tokens(tokenizer, "\U0001F600\n")) pieces.push_back(decoder.push(token));
    EXPECT_EQ(pieces, (std::vector<std::string>{"", "", "", "\U0001F600", "\n"}));
    EXPECT_EQ(decoder.flush(), "");
  }
}

TEST(StreamDecoder, BrokenCharactersAreReplaced) {
  const auto decode = [](const char* name, std::string_view bytes) {
    const TextTokenizer tokenizer = load(name);
    return tokenizer.decode(byte_tokens(tokenizer, bytes), false);
  };
  EXPECT_EQ(decode("gpt2", "\xF0\x9F\x98"), "\uFFFD");
  EXPECT_EQ(decode("gpt2", "\xE2\x82x\xC0\xED\xA0\x80"), "\uFFFDx\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(decode("llama2", "\xC3\xA9\xF0\x9F"), "\u00E9\uFFFD\uFFFD");
}

TEST(StreamDecoder, EveryPieceOfAnyTokensIsUtf8) {
  const TextTokenizer tokenizer = load("gpt2");
  StreamDecoder decoder(tokenizer, false);
  for (Token i = 0; i < 20'000; ++i) {
    ASSERT_EQ(find_invalid_utf8(decoder.push((i * i + i / 7) % tokenizer.size())), std::string_view::npos);
  }
}

TEST(StreamDecoder, KeepsTheLeadingSpaceAfterAPrompt) {
  for (const char* name : {"llama2", "metaspace_always"}) {
    const TextTokenizer tokenizer = load(name);
    const Token space = tokenizer.find("\u2581");
    EXPECT_EQ(StreamDecoder(tokenizer, true).push(space), "");
    EXPECT_EQ(StreamDecoder(tokenizer, true, Tokens{tokenizer.find("<s>")}).push(space), "");
    EXPECT_EQ(StreamDecoder(tokenizer, true, tokenizer.encode("the", true)).push(space), " ");
  }
}

}  // namespace
}  // namespace ingot
