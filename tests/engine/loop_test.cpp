// Which replies are taken for loops. The model is a script, so that it writes exactly what a test wants.
#include "base/fail.hpp"
#include "checkpoint/checkpoint.hpp"
#include "engine/fixtures.hpp"
#include "engine/reply_stream.hpp"

namespace ingot {
namespace {

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

class LoopTest : public testing::Test {
 protected:
  /// The reply to `chat` of a model that writes `text` and then stops, as far as it is let.
  Reply script(const Chat& chat, const std::string& text, const GenerateOptions& options = {}) const {
    ReplyStream stream(ReplySetup(model, model.encode(chat), options, ReplyStops(model, options)), options);
    for (const Token token : model.tokenizer().encode(text, /*add_special=*/false)) {
      if (!stream.on_token({.token = {token}})) break;
    }
    stream.on_finish(FinishReason::stop, {});
    Reply reply;
    while (const std::optional<Event> event = stream.next()) reply.add(*event);
    return reply;
  }

  Reply script(std::string_view question, const std::string& text,
               const GenerateOptions& options = {}) const {
    return script(Chat().add("user", question), text, options);
  }

  int tokens_in(const std::string& text) const {
    return static_cast<int>(model.tokenizer().encode(text, false).size());
  }

  const ModelText model{*open_checkpoint(kLlama), {}, 512};
  const std::string stuck = repeated(" It was a quiet night.", 2000);
};

TEST_F(LoopTest, ALongExactCycleEndsWithLength) {
  for (const std::string cycle : {"~", " very", " It was a quiet night.", "\n\n| 0 | 0 |"}) {
    const Reply reply = script("Tell me a story.", "Well, here it is:" + repeated(cycle, 3000));
    EXPECT_TRUE(reply.looped) << cycle;
    EXPECT_EQ(reply.finish_reason, FinishReason::length);
    EXPECT_NEAR(reply.tokens.size(), LoopWatch::kLeastTokens + LoopWatch::kInterval, LoopWatch::kInterval);
  }
}

TEST_F(LoopTest, ALongCycleHasFiveTurns) {
  std::string paragraph;
  for (int i = 0; i < 60; ++i) paragraph += fmt::format(" Step {} is done.", i);
  ASSERT_GT(tokens_in(paragraph), 400);
  EXPECT_FALSE(script("Go on.", repeated(paragraph, 4)).looped);
  EXPECT_TRUE(script("Go on.", repeated(paragraph, 6)).looped);
}

TEST_F(LoopTest, LimitsOfTheCallersOwnComeFirst) {
  EXPECT_FALSE(script("Hi", stuck, {.max_tokens = 100'000}).looped);
  EXPECT_FALSE(script("Hi", stuck, {.ignore_eos = true}).looped);
  EXPECT_GT(script("Hi", stuck, {.min_tokens = 3000}).tokens.size(), 3000);
  EXPECT_GT(script("Hi", stuck, {.reasoning_budget = 3000}).tokens.size(), 3000);
}

TEST_F(LoopTest, SimilarRowsAreNoCycle) {
  std::string table;
  for (int row = 0; row < 400; ++row) table += fmt::format("| {} | none | none | 0.00 | 0.00 | ok |\n", row);
  EXPECT_EQ(script("Make a table.", table).text, table);
}

TEST_F(LoopTest, RepetitionThatWasAskedForIsWrittenWhole) {
  const std::string line = "I will not talk in class.\n";
  const std::pair<std::string, std::string> cases[] = {
      {"Write 'I will not talk in class.' 500 times.", repeated(line, 500)},
      {"Write 'I will not talk in class.' a hundred times.", repeated(line, 100)},
      {"Schreibe 3.000 Mal HALLO", repeated(" Hallo", 3000)},
      {"把“你好”重复1200次", repeated("你好", 1200)},
      {"Print a list of 2,500 zeros.", repeated("0, ", 2500)},
      {"Copy this file:\n" + repeated("x = y;\n", 900), repeated("x = y;\n", 900)}};
  for (const auto& [question, answer] : cases) {
    ASSERT_GT(tokens_in(answer), LoopWatch::kLeastTokens + LoopWatch::kInterval) << question;
    EXPECT_FALSE(script(question, answer).looped) << question;
  }
}

TEST_F(LoopTest, ACountHoldsInAnyMessageAndInAnySpelling) {
  const std::string answer = repeated(" apple", 3000);
  const auto before_yes = [](std::string_view role, std::string_view text) {
    return Chat().add(role, text).add("assistant", "Sure?").add("user", "yes");
  };
  const std::string filler = repeated("Some words go here. ", 100);
  for (const std::string& text : std::vector<std::string>{
           "Say apple 3000 times", "Repeat that word 3000 times", "Say it three thousand times.",
           "Say it two thousand and five hundred more times", "Say it 3k times", "Say it 1.5k times",
           "That, x3000", "Repeat it. Stop at 3000.", "I want 3000 of the word apple", "I want 2024 apples",
           "Say it 5000000 times", "Schreibe es 3.000 Mal", "重复3000次",
           filler + "Say it 3000 times. " + filler}) {
    for (const Chat& chat : {Chat().add("user", text), before_yes("user", text), before_yes("system", text)})
      EXPECT_FALSE(script(chat, answer).looped) << text.substr(0, 60);
  }
  EXPECT_TRUE(script("Say it two hundred times.", answer).looped);
}

TEST_F(LoopTest, YearsAndSizesCountNothing) {
  const std::string zeros = repeated("0, ", 3000);
  for (const char* question : {"What was the news in 2024?", "In 2024 what was new?", "It is 26 July 2024."})
    EXPECT_LT(script(question, zeros).tokens.size(), LoopWatch::kLeastTokens + 2 * LoopWatch::kInterval)
        << question;
  EXPECT_LT(script("Is 1920x1080 wide?", stuck).tokens.size(),
            LoopWatch::kLeastTokens + 2 * LoopWatch::kInterval);
}

TEST_F(LoopTest, WhatASchemaSpellsOutIsAskedFor) {
  const auto quoted = [](std::string_view text, int times) { return '"' + repeated(text, times) + '"'; };
  const std::pair<std::string, std::string> cases[] = {
      {R"({"const": [)" + repeated("0,", 1999) + "0]}", "[" + repeated("0, ", 1999) + "0]"},
      {R"({"const": [)" + repeated("0, ", 1999) + "0]}", "[" + repeated("0,", 1999) + "0]"},
      {R"({"const": )" + quoted("0", 3000) + "}", quoted("0", 3000)},
      {R"({"enum": [1, )" + quoted("\\u00e9A", 3000) + "]}", quoted("éA", 3000)},
      {R"({"pattern": "^(0{100}){100}$"})", quoted("0", 10'000)}};
  for (const auto& [schema, answer] : cases) {
    ASSERT_TRUE(script("Hi", answer).looped) << schema.substr(0, 30);
    EXPECT_FALSE(script("Hi", answer, {.json_schema = schema}).looped) << schema.substr(0, 30);
  }
  EXPECT_TRUE(script("Hi", stuck, {.json_schema = R"({"const": "It was a quiet night."})"}).looped);
}

TEST_F(LoopTest, RepetitionFarPastWhatWasAskedForIsALoop) {
  EXPECT_TRUE(script("Write 'it was a quiet night' 200 times.", stuck).looped);
}

TEST_F(LoopTest, NumbersThatAskForNothingDoNotPutItOff) {
  const Chat dated = Chat().add("system", "Today is 26 July 2024. It was a quiet night.").add("user", "Hi");
  for (const Reply& reply : {script("What happened in 1945?", stuck), script(dated, stuck)})
    EXPECT_LT(reply.tokens.size(), LoopWatch::kLeastTokens + 2 * LoopWatch::kInterval);
}

TEST_F(LoopTest, ItemsThatASchemaCountsAreAskedFor) {
  const std::string items = "[" + repeated(R"({"name": "foo"}, )", 499) + "{}]";
  EXPECT_FALSE(script("Hi", items, {.json_schema = R"({"type": "array", "minItems": 500})"}).looped);
  EXPECT_TRUE(script("Hi", items, {.json_schema = R"({"items": {"maximum": 500}})"}).looped);
}

TEST(Loops, EndTheRepliesOfModelsWithNoTokenizerToo) {
  const Model model = cpu_engine().load(kLlama / "config.json", {.random_weights = true});
  const Reply reply = model.generate(some_tokens(5, 1), {.sampling = {.logit_bias = {{70, 100}}}}).collect();
  EXPECT_TRUE(reply.looped);
  EXPECT_EQ(reply.usage.generated_tokens, LoopWatch::kLeastTokens);
}

}  // namespace
}  // namespace ingot
