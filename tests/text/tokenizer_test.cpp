#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/files.hpp"
#include "support/expect_error.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/stream_decoder.hpp"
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

TextTokenizer load(const std::string& name, const std::string& patch = "{}") {
  Json document = document_of(name);
  document.merge_patch(Json::parse(patch));
  return {document.dump(), "tokenizer.json"};
}

/// A patch that gives a tokenizer this step, `count` times over.
std::string with_steps(const std::string& part, const std::string& key, const Json& step, size_t count = 1) {
  return Json{{part, {{"type", "Sequence"}, {key, Json::array_t(count, step)}}}}.dump();
}

std::string splitting_at(const std::string& regex) {
  return with_steps("pre_tokenizer", "pretokenizers", {{"type", "Split"}, {"pattern", {{"Regex", regex}}}});
}

Json replacing(const std::string& text, const std::string& content) {
  return {{"type", "Replace"}, {"pattern", {{"String", text}}}, {"content", content}};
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

TEST(Tokenizer, BoundsThePatternsOfAFile) {
  constexpr auto code = ErrorCode::invalid_argument;
  std::string short_runs;
  while (short_runs.size() < 20'000) short_runs += std::string(18, 'a') + " ";
  // The first is exponential, but never for long in one place. The second never backtracks.
  EXPECT_ERROR(load("gpt2", splitting_at("(a|a)+[bc]")).encode(short_runs, false), code, "256 steps");
  EXPECT_ERROR(load("gpt2", splitting_at("(?=[ab]*+$)a")).encode(std::string(50'000, 'a'), false), code,
               "256 steps");
  const TextTokenizer quadratic = load("gpt2", splitting_at(R"(\s+$|\x{1234}+)"));
  EXPECT_FALSE(quadratic.encode(std::string(2000, ' ') + "a", false).empty());
}

TEST(Tokenizer, BoundsTheGrowthOfAText) {
  const std::string text(100, 'a');
  const std::vector<std::string> patches{
      with_steps("normalizer", "normalizers", replacing("a", "aa"), 60),
      with_steps("normalizer", "normalizers", replacing("a", std::string(1000, 'b'))),
      with_steps("normalizer", "normalizers", {{"type", "Prepend"}, {"prepend", std::string(4000, 'b')}}),
      with_steps("pre_tokenizer", "pretokenizers", {{"type", "ByteLevel"}, {"use_regex", false}}, 60)};
  for (const std::string& patch : patches) {
    Json document = document_of("gpt2");
    document.merge_patch(Json::parse(patch));
    document.erase("added_tokens");
    const TextTokenizer tokenizer(document.dump(), "tokenizer.json");
    EXPECT_ERROR(tokenizer.encode(text, false), ErrorCode::invalid_argument, "32 times its size");
  }
  std::string widest;
  while (widest.size() < 3000) widest += "\uFDFA";
  EXPECT_FALSE(load("NFKC").encode(widest, false).empty());
}

TEST(Tokenizer, BoundsAFile) {
  const Json many_ids = {{"type", "TemplateProcessing"},
                         {"single", {{{"SpecialToken", {{"id", "a"}}}}}},
                         {"special_tokens", {{"a", {{"ids", Tokens(1025, 0)}}}}}};
  const std::vector<std::pair<std::string, const char*>> patches = {
      {with_steps("decoder", "decoders", replacing("a", std::string(1000, 'b'))), "32 times its size"},
      {with_steps("decoder", "decoders", replacing("a", "aa"), 60), "256 steps"},
      {with_steps("normalizer", "normalizers", {{"type", "NFC"}}, 129), "limit of 128 steps"},
      {splitting_at(std::string(16385, 'a')), "limit of 16384 bytes"},
      {Json{{"post_processor", many_ids}}.dump(), "limit of 1024 tokens"},
      {R"({"added_tokens": [{"content": ")" + std::string(1025, 'a') + R"("}]})", "limit of 1024 bytes"},
      {R"({"model": {"vocab": {")" + std::string(8193, 'a') + R"(": 0}}})", "limit of 8192 bytes"},
      {R"({"model": {"vocab": {"a": 8388608}}})", "from 0 to 8388607"},
  };
  for (const auto& patch : patches)
    EXPECT_ERROR(load("gpt2", patch.first), ErrorCode::bad_checkpoint, patch.second);
  EXPECT_ERROR(TextTokenizer(R"({"a": ")" + std::string(tokenizing::max_settings_bytes, 'a') + "\"}", "f"),
               ErrorCode::bad_checkpoint, "limit of 64");
}

TEST(Tokenizer, BoundsHashCollisions) {
  tokenizing::HashIndex index(1000);
  const auto never = [](int32_t /*other*/) { return false; };
  for (size_t element = 0; element < 256; ++element) index.assign(7, never, element);
  EXPECT_EQ(index.find(7, [](int32_t other) { return other == 255; }), 255);
  EXPECT_EQ(index.find(7, never), tokenizing::HashIndex::absent);
  EXPECT_ERROR(index.assign(7, never, 256), ErrorCode::bad_checkpoint, "256 hash collisions");
}

TEST(Tokenizer, StopsOnlyWhenThereAreTooManyTokens) {
  for (const auto& [name, variant] : cases()["variants"].items()) {
    const TextTokenizer tokenizer = load(name);
    for (size_t i = 0; i < cases()["texts"].size(); ++i) {
      const std::string text = cases()["texts"][i];
      const Tokens ids = variant["expected"][i]["ids"];
      EXPECT_EQ(tokenizer.encode(text, true, ids.size()), ids) << name << i;
      if (ids.empty()) continue;
      EXPECT_ERROR(tokenizer.encode(text, true, ids.size() - 1), ErrorCode::context_length_exceeded, "over");
    }
  }
}

/// The definition of BPE: join the leftmost pair of the best merge, again and again.
std::vector<std::string> merge_slowly(std::vector<std::string> pieces, const Json& merges) {
  for (size_t rank = 0; rank < merges.size();) {
    const std::string left = merges[rank][0];
    const std::string right = merges[rank++][1];
    const auto pair = std::adjacent_find(pieces.begin(), pieces.end(),
                                         [&](auto& a, auto& b) { return a == left && b == right; });
    if (pair == pieces.end()) continue;
    *pair += right;
    pieces.erase(pair + 1);
    rank = 0;
  }
  return pieces;
}

TEST(Tokenizer, CuttingAWordWhereNoMergeJoinsChangesNothing) {
  std::mt19937 random(1);
  const std::vector<std::string> letters{"a", "b", "\u00E9", "\u2581", "\u2582"};
  for (int round = 0; round < 100; ++round) {
    std::vector<std::string> spellings = letters;
    Json model;
    for (int i = 0; i < 12; ++i) {
      const std::string left = spellings[random() % spellings.size()];
      const std::string right = spellings[random() % spellings.size()];
      if (std::count(spellings.begin(), spellings.end(), left + right) != 0) continue;
      model["merges"].push_back(Json::array({left, right}));
      spellings.push_back(left + right);
    }
    for (size_t id = 0; id < spellings.size(); ++id) model["vocab"][spellings[id]] = id;
    const TextTokenizer tokenizer(Json{{"model", model}}.dump(), "tokenizer.json");
    std::vector<std::string> pieces(100);
    std::string text;
    for (std::string& piece : pieces) text += piece = letters[random() % letters.size()];
    Tokens expected;
    for (const std::string& piece : merge_slowly(pieces, model["merges"]))
      expected.push_back(tokenizer.find(piece));
    EXPECT_EQ(tokenizer.encode(text, false), expected) << model;
  }
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_ERROR(load("gpt2").encode("caf\xE9 ", true), ErrorCode::invalid_argument, "0xE9 at offset 3");
}

TEST(Tokenizer, RefusesWhatItLacksByName) {
  const std::vector<std::pair<const char*, const char*>> patches = {
      {R"({"model": {"type": "WordLevel"}})", "WordLevel"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]], "byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"normalizer": {"type": "Nmt"}})", "Nmt"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "\\h+"}, "content": ""}})", "'\\h'"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "(a)\\1"}, "content": ""}})", "reference"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "a{9999}"}, "content": ""}})", "'{9999'"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts"},
      {R"({"post_processor": {"type": "Later"}})", "Later"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"decoder": {"type": "Strip"}})", "Strip"},
  };
  for (const auto& patch : patches)
    EXPECT_ERROR(load("gpt2", patch.first), ErrorCode::unsupported, patch.second);
}

TEST(Tokenizer, RefusesInconsistentFiles) {
  const std::vector<std::pair<const char*, const char*>> patches = {
      {R"({"model": null})", "tokenizer.json: 'model'"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", "b"]]}})", "entry 1 of the vocabulary"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]], "unk_id": 1}})", "unk_id"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}})", "table is damaged"},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["a", 9999]}})", "not in the vocabulary"},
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
