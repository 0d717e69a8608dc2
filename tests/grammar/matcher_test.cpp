#include "text/grammar/matcher.hpp"

#include <gtest/gtest.h>

#include <random>

#include "grammar/language.hpp"
#include "support/expect_error.hpp"

namespace ingot::grammar {
namespace {

constexpr Token kEndToken = 256;

/// The bytes, an end token, an unused id, and then pieces of every kind, some of them twice.
std::vector<std::string> vocabulary() {
  std::vector<std::string> texts;
  for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
  texts.insert(texts.end(), {"<end>", "", "a", std::string(32, 'a'), std::string(33, 'a')});
  const std::vector<std::string> pieces = {"a",   "b",      "ab", " ",        "Z",    "1", "-",  "\"",
                                           "\":", ",",      "\\", "n",        "{",    "}", "[",  "]",
                                           "é",   "\u2028", "😀",  "\xE2\x82", "\xAC", "<", "\n", "."};
  texts.insert(texts.end(),
               {"1,1", "1,1,", "0,2,0]", R"(","a")", R"(a","a)", R"(b","b",)", R"(a":1,"a)", R"(b":1,)"});
  std::mt19937 random(1);
  while (texts.size() < 1500) {
    std::string& text = texts.emplace_back();
    const size_t kinds = 2 + random() % (pieces.size() - 1);
    for (size_t count = 2 + random() % 5; count > 0; --count) text += pieces[random() % kinds];
  }
  return texts;
}

TEST(Matcher, MasksAreThoseOfTryingEveryToken) {
  const std::vector<std::string> texts = vocabulary();
  const TokenIndex index(texts, std::vector{kEndToken});
  std::mt19937 random(2);
  for (
      const char* schema :
      {"{}", R"({"type": "object"})", R"({"minLength": 3, "maxLength": 40})",
       R"({"pattern": "^[a-z ]{2,9}$"})", R"({"pattern": "^[^é]*ab$", "maxLength": 12})",
       R"({"format": "email"})", R"({"pattern": "^[ -~]{5}é"})", R"({"minLength": 9000, "maxLength": 9100})",
       R"({"pattern": "^.*ab$", "maxLength": 70})", R"({"pattern": "^\\S+$"})",
       R"({"uniqueItems": true, "minItems": 20, "items": {"maxLength": 2}})",
       R"({"uniqueItems": true, "minItems": 6, "items": {"pattern": "^[ab]{0,2}$"}})",
       R"({"uniqueItems": true, "minItems": 12, "items": {"type": "integer", "minimum": 0, "maximum": 11}})",
       R"({"propertyNames": {"enum": ["a", "b", "ab"]}, "additionalProperties": {"const": 1}, "minProperties": 3})",
       R"({"items": {"properties": {"ab": {"maxLength": 4}},
                     "additionalProperties": {"minimum": 1}}, "maxItems": 3})"}) {
    Language language(schema);
    for (int run = 0; run < 3; ++run) {
      Matcher matcher(language.grammar, language.start, index);
      Recognizer::State state = language.after("");
      for (int step = 0; step < 60; ++step) {
        TokenBits expected = index.no_tokens();
        std::vector<std::pair<Token, Recognizer::State>> allowed;
        for (Token token = 0; token < std::ssize(texts); ++token) {
          Recognizer::State next = state;
          for (const char byte : index.text(token)) next = language.recognizer.next(next, byte);
          if (token == kEndToken ? !language.recognizer.may_end(state) : texts[token].empty() || !next)
            continue;
          set_bit(expected, token);
          allowed.emplace_back(token, next);
        }
        ASSERT_EQ(*matcher.mask(), expected) << schema << " at step " << step;
        const auto [token, next] = allowed[random() % allowed.size()];
        matcher.accept(token);
        state = next;
      }
    }
  }
}

const char* const kRestlessSchemas[] = {
    "{}", R"({"items": {"minLength": 5, "maxLength": 20}, "minItems": 60})", R"({"pattern": "^.*a.{4}$"})",
    R"({"uniqueItems": true, "minItems": 30, "items": {"pattern": "^[ab]{0,4}$"}})",
    R"({"items": {"anyOf": [{"$ref": "#"}, {"maxLength": 3}, {"format": "date"}]}, "minItems": 2})"};

/// Any token that `mask` allows, and an end token only if there is no other.
Token draw_from(const TokenBits& mask, std::mt19937& random) {
  std::vector<Token> allowed;
  for (Token token = 0; token < 32 * std::ssize(mask); ++token) {
    if (token != kEndToken && (mask[token / 32] >> (token % 32) & 1) != 0) allowed.push_back(token);
  }
  return allowed.empty() ? kEndToken : allowed[random() % allowed.size()];
}

TEST(Matcher, MasksAreTheSameHoweverLittleItRemembers) {
  const TokenIndex index(vocabulary(), std::vector{kEndToken});
  std::mt19937 random(3);
  for (const MatcherMemory memory : {MatcherMemory{0, 1}, MatcherMemory{40'000, 3}}) {
    int restarts = 0;
    for (const char* schema : kRestlessSchemas) {
      const Language language(schema);
      Matcher plain(language.grammar, language.start, index);
      Matcher forgetful(language.grammar, language.start, index, memory);
      for (int step = 0; step < 100; ++step) {
        const TokenBits expected = *plain.mask();
        ASSERT_EQ(*forgetful.mask(), expected) << schema << " at step " << step;
        const Token token = draw_from(expected, random);
        plain.accept(token);
        forgetful.accept(token);
      }
      restarts += forgetful.restarts();
    }
    EXPECT_GT(restarts, 100);
  }
}

TEST(Matcher, MasksAreTheSameWhereverItIsInterrupted) {
  const TokenIndex index(vocabulary(), std::vector{kEndToken});
  std::mt19937 random(4);
  int interruptions = 0;
  for (const char* schema : kRestlessSchemas) {
    const Language language(schema);
    Matcher plain(language.grammar, language.start, index);
    Matcher hurried(language.grammar, language.start, index, {.state_bytes = 100'000});
    const auto in_slices = [&](const auto& call) {
      for (int64_t slice = 1 + random() % 20;; slice += slice / 2 + 1, ++interruptions) {
        hurried.work().allowance = slice;
        try {
          return call();
        } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): the next slice goes on
        }
      }
    };
    for (int step = 0; step < 40; ++step) {
      const TokenBits expected = *plain.mask();
      ASSERT_EQ(*in_slices([&] { return hurried.mask(); }), expected) << schema << " at step " << step;
      const Token token = draw_from(expected, random);
      plain.accept(token);
      in_slices([&] { hurried.accept(token); });
    }
  }
  EXPECT_GT(interruptions, 1000);
}

TEST(Matcher, KeepsItsPlaceWhenItForgetsStates) {
  const TokenIndex index(vocabulary(), std::vector{kEndToken});
  const Language language(R"({"items": {"items": {"minLength": 9000, "maxLength": 9200}, "maxItems": 1}})");
  Matcher matcher(language.grammar, language.start, index);
  const auto allows = [&](Token token) { return ((*matcher.mask())[token / 32] >> (token % 32) & 1) != 0; };
  const auto write = [&](const std::string& text) {
    for (const char byte : text) {
      ASSERT_TRUE(allows(byte));
      matcher.accept(byte);
    }
  };
  write("[[\"" + std::string(9200, 'a'));
  EXPECT_FALSE(allows('a'));
  write("\"");
  EXPECT_FALSE(allows(','));
  write("]");
  EXPECT_FALSE(allows(kEndToken));
  write("]");
  EXPECT_TRUE(allows(kEndToken));
}

TEST(Matcher, TheWorkOfOneMaskIsBounded) {
  const TokenIndex index(vocabulary(), std::vector{kEndToken});
  // The pattern leads to hundreds of states, and the other strings to thousands of paths in each.
  std::string schema = R"({"anyOf": [{"pattern": "^.*a.{8}$"})";
  for (int length = 1000; length < 6000; ++length) schema += fmt::format(R"(, {{"maxLength": {}}})", length);
  const Language language(schema + "]}");
  Matcher matcher(language.grammar, language.start, index);
  matcher.accept('"');
  EXPECT_ERROR(matcher.mask(), ErrorCode::invalid_argument, "allows next passes the limit");
}

TEST(Matcher, TheMemoryOfOpenValuesIsBounded) {
  const TokenIndex index({std::string(1000, '['), "]", ""}, std::vector{2});
  const Language language(R"({"items": {"$ref": "#"}})");
  Matcher matcher(language.grammar, language.start, index);
  const auto open = [&](int thousands) {
    for (int i = 0; i < thousands; ++i) matcher.accept(0);
    matcher.mask();
  };
  open(20);
  EXPECT_ERROR(open(60), ErrorCode::invalid_argument, "through the reply passes the limit");
}

TEST(Matcher, SaysWhenTheVocabularyCannotGoOn) {
  const TokenIndex index({"t", "r", ""}, std::vector{2});
  const Language language(R"({"const": true})");
  Matcher matcher(language.grammar, language.start, index);
  matcher.accept(0);
  matcher.accept(1);
  EXPECT_ERROR(matcher.mask(), ErrorCode::unsupported, "no token");
}

}  // namespace
}  // namespace ingot::grammar
