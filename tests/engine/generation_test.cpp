#include <cmath>
#include <set>
#include <thread>

#include "base/files.hpp"
#include "engine/fixtures.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

constexpr Token kStart = 500;  // <|endoftext|> in the fixtures' tokenizer
constexpr Token kEnd = 502;    // <|im_end|>

std::vector<Event> events_of(Generation generation) {
  std::vector<Event> events;
  while (std::optional<Event> event = generation.next()) events.push_back(std::move(*event));
  return events;
}

/// For a reply that is nothing but `token`, as long as that is allowed.
GenerateOptions forcing(Token token) {
  return {.sampling = {.temperature = 0, .logit_bias = {{token, 100}}}, .max_tokens = 8};
}

class GenerationTest : public testing::Test {
 protected:
  /// For a reply of 60 tokens drawn from `tokens`.
  static GenerateOptions drawing(const std::vector<Token>& tokens) {
    GenerateOptions options{.sampling = {.temperature = 5, .seed = 1}, .max_tokens = 60};
    for (const Token token : tokens) options.sampling.logit_bias[token] = 1000;
    return options;
  }

  Reply reply_to(const GenerateOptions& options) const { return model.generate(prompt, options).collect(); }

  const Model model = cpu_engine().load(kLlama);
  const std::vector<Token> prompt = some_tokens(10, 0);
};

TEST_F(GenerationTest, EventsComeInOrder) {
  GenerateOptions options = greedy(2);
  options.prompt_logprobs = true;
  const std::vector<Event> events = events_of(model.generate(some_tokens(1000, 0), options));
  std::vector<Event::Kind> kinds;
  int64_t done = 0;
  for (const Event& event : events) {
    if (kinds.empty() || kinds.back() != event.kind) kinds.push_back(event.kind);
    if (event.kind == Event::Kind::progress) done = event.progress.done;
  }
  using Kind = Event::Kind;
  EXPECT_EQ(kinds, (std::vector{Kind::progress, Kind::prompt, Kind::text, Kind::finish}));
  EXPECT_EQ(done, 1000);
  EXPECT_EQ(events.back().usage.prompt_tokens, 1000);
  EXPECT_EQ(events.back().usage.generated_tokens, 2);
}

TEST_F(GenerationTest, AnEventLoopIsWokenForEveryEvent) {
  std::atomic<int> wakes = 0;
  Generation generation = model.generate(prompt, greedy(30));
  generation.on_ready([&] {
    ++wakes;
    wakes.notify_one();
  });
  size_t tokens = 0;
  bool finished = false;
  for (int seen = 0; !finished;) {
    wakes.wait(seen);
    seen = wakes;
    while (const std::optional<Event> event = generation.poll()) {
      tokens += event->tokens.size();
      finished = event->kind == Event::Kind::finish;
    }
  }
  EXPECT_EQ(tokens, 30);
  EXPECT_FALSE(generation.next());
}

TEST_F(GenerationTest, StopsCountingAHugePrompt) {
  const std::string huge(2 << 20, 'a');
  const char* message = "over 8192 tokens, but the context holds 4096";
  EXPECT_ERROR(model.generate(huge), ErrorCode::context_length_exceeded, message);
  EXPECT_ERROR(model.generate(Chat().add("user", huge)), ErrorCode::context_length_exceeded, message);
}

TEST_F(GenerationTest, RefusesBadRequestsByName) {
  const auto refuses = [&](const GenerateOptions& options, const char* name) {
    EXPECT_ERROR(model.generate(prompt, options), ErrorCode::invalid_argument, name);
  };
  refuses({.sampling = {.temperature = -1}}, "temperature");
  refuses({.sampling = {.temperature = NAN}}, "temperature");
  refuses({.sampling = {.top_k = -2}}, "top_k");
  refuses({.sampling = {.top_p = 1.5F}}, "top_p");
  refuses({.sampling = {.min_p = -0.5F}}, "min_p");
  refuses({.sampling = {.repetition_penalty = 0}}, "repetition_penalty");
  refuses({.sampling = {.presence_penalty = INFINITY}}, "presence_penalty");
  refuses({.sampling = {.frequency_penalty = 3}}, "frequency_penalty");
  refuses({.sampling = {.logit_bias = {{512, 1}}}}, "logit_bias");
  refuses({.sampling = {.logit_bias = {{1, NAN}}}}, "logit_bias");
  refuses({.max_tokens = -1}, "max_tokens");
  refuses({.max_tokens = 1, .min_tokens = 2}, "min_tokens");
  refuses({.stop = {""}}, "stop");
  refuses({.logprobs = 21}, "logprobs");
  EXPECT_ERROR(model.generate(""), ErrorCode::invalid_argument, "empty");
  EXPECT_ERROR(model.generate(std::vector<Token>{1, -1}), ErrorCode::invalid_argument, "token -1");
  EXPECT_ERROR(model.generate(std::vector<Token>{512}), ErrorCode::invalid_argument, "token 512");
}

TEST_F(GenerationTest, TheNarrowestSamplingIsGreedy) {
  const std::vector<Token> best = ids_of(reply_to(greedy(20)).tokens);
  for (const Sampling& sampling :
       {Sampling{.temperature = 1e-40F}, Sampling{.temperature = 1, .top_k = 1},
        Sampling{.temperature = 1, .top_p = 0}, Sampling{.temperature = 1, .min_p = 1}}) {
    EXPECT_EQ(ids_of(reply_to({.sampling = sampling, .max_tokens = 20, .ignore_eos = true}).tokens), best);
  }
}

TEST_F(GenerationTest, OnlyASeedRepeatsASample) {
  GenerateOptions options{.sampling = {.temperature = 3}, .max_tokens = 20, .ignore_eos = true};
  EXPECT_NE(ids_of(reply_to(options).tokens), ids_of(reply_to(options).tokens));
  options.sampling.seed = 7;
  EXPECT_EQ(ids_of(reply_to(options).tokens), ids_of(reply_to(options).tokens));
}

TEST_F(GenerationTest, AFailedRequestLeavesItsBatchAlone) {
  GenerateOptions impossible = greedy(5);
  for (Token token = 0; token < 512; ++token) impossible.sampling.logit_bias[token] = -INFINITY;
  Generation good = model.generate(prompt, greedy(200));
  EXPECT_ERROR(reply_to(impossible), ErrorCode::device, "every token is banned");
  EXPECT_EQ(ids_of(good.collect().tokens), ids_of(reply_to(greedy(200)).tokens));
  EXPECT_EQ(model.stats().failure, "");
}

TEST_F(GenerationTest, CancellingOrDroppingStopsTheWork) {
  const GenerateOptions options = greedy(4000);
  Generation generation = model.generate(prompt, options);
  generation.next();
  options.cancel.cancel();
  const int64_t steps = model.stats().total_steps;
  EXPECT_EQ(generation.collect().finish_reason, FinishReason::cancelled);
  EXPECT_LE(model.stats().total_steps, steps + 1);

  model.generate(some_tokens(4000, 1), greedy(90)).next();
  const int64_t later = model.stats().total_steps;
  reply_to(greedy(1));
  EXPECT_LE(model.stats().total_steps, later + 2);
  EXPECT_EQ(model.stats().running, 0);
  EXPECT_EQ(model.stats().cache_used_bytes, 0);
}

TEST_F(GenerationTest, StopStringsAreFoundAcrossAndInsideTokens) {
  GenerateOptions options = drawing(model.tokenizer().encode("They poured the water into the moulds"));
  const std::string whole = reply_to(options).text;
  for (size_t start = 0; start < 40; start += 3) {
    const std::string stop = whole.substr(start, 9);
    options.stop = {stop};
    const Reply reply = reply_to(options);
    EXPECT_EQ(reply.text, whole.substr(0, whole.find(stop)));
    EXPECT_EQ(reply.finish_reason, FinishReason::stop);
    EXPECT_LT(reply.usage.generated_tokens, 60);
  }
  options.stop = {whole.substr(10, 20) + "#", whole.substr(whole.size() - 5) + "#"};
  EXPECT_EQ(reply_to(options).text, whole);
  options.stop = {whole.substr(0, 3)};
  options.min_tokens = 10;
  EXPECT_GT(reply_to(options).usage.generated_tokens, 10);
}

TEST_F(GenerationTest, AStopStringEndsTheWorkOfAReplyThatNobodyReads) {
  GenerateOptions options = forcing(70);
  options.max_tokens = 4000;
  options.stop = {model.tokenizer().decode(std::vector<Token>(3, 70))};
  Generation generation = model.generate(prompt, options);
  while (model.stats().running + model.stats().waiting > 0 || model.stats().total_generated_tokens < 3)
    std::this_thread::yield();
  EXPECT_EQ(generation.collect().usage.generated_tokens, 3);
  EXPECT_EQ(model.stats().total_generated_tokens, 3);
  EXPECT_LT(model.stats().total_steps, 30);
}

TEST_F(GenerationTest, EveryPieceIsWholeCharacters) {
  const std::vector<Token> bytes = model.tokenizer().encode("\u0416");
  ASSERT_EQ(bytes.size(), 2);
  std::string text;
  std::vector<Token> tokens;
  for (const Event& event : events_of(model.generate(prompt, drawing(bytes)))) {
    EXPECT_EQ(find_invalid_utf8(event.text), std::string::npos);
    text += event.text;
    for (const ScoredToken& scored : event.tokens) tokens.push_back(scored.token);
  }
  EXPECT_EQ(text, model.tokenizer().decode(tokens));
  EXPECT_NE(text.find("\u0416"), std::string::npos);
  GenerateOptions half = forcing(bytes[0]);
  half.max_tokens = 1;
  EXPECT_EQ(reply_to(half).text, "\uFFFD");
}

TEST_F(GenerationTest, MinTokensAndIgnoreEosHoldOffTheEnd) {
  GenerateOptions options = forcing(kEnd);
  options.min_tokens = 3;
  const Reply reply = reply_to(options);
  EXPECT_EQ(reply.usage.generated_tokens, 4);
  EXPECT_EQ(reply.tokens.back().token, kEnd);
  options.ignore_eos = true;
  EXPECT_EQ(ids_of(reply_to(options).tokens), std::vector<Token>(8, kEnd));
}

TEST_F(GenerationTest, AGenerationKeepsItsModelAlive) {
  Generation generation = cpu_engine().load(kLlama).generate(prompt, greedy(20));
  EXPECT_EQ(ids_of(generation.collect().tokens), ids_of(reply_to(greedy(20)).tokens));
}

TEST(Context, IsRefusedOrEndsTheReply) {
  const Model model = cpu_engine().load(kLlama, {.context_tokens = 40});
  EXPECT_ERROR(model.generate(some_tokens(41, 0)), ErrorCode::context_length_exceeded,
               "the prompt has 41 tokens, but the context holds 40");
  EXPECT_ERROR(model.generate(some_tokens(40, 0)), ErrorCode::context_length_exceeded, "and the reply");
  const Reply cut = model.generate(some_tokens(35, 0), greedy(100)).collect();
  EXPECT_EQ(cut.finish_reason, FinishReason::length);
  EXPECT_EQ(cut.usage.generated_tokens, 5);
  EXPECT_EQ(
      model.generate(some_tokens(40, 0), {.max_tokens = 0, .prompt_logprobs = true}).collect().prompt.size(),
      39);
}

/// A copy of a checkpoint, to edit.
class EditedTest : public testing::Test {
 protected:
  EditedTest() { std::filesystem::copy(kLlama, folder.path()); }

  void replace(const char* file, const std::string& from, const std::string& to) const {
    std::string text = read_text_file(folder.path() / file);
    const size_t at = text.find(from);
    ASSERT_NE(at, std::string::npos) << from;
    folder.write(file, text.replace(at, from.size(), to));
  }

  Model load() const { return cpu_engine().load(folder.path()); }

  TempFolder folder;
};

TEST_F(EditedTest, EveryFilesEndTokensEndTheTurnUnseen) {
  replace("config.json", "\"eos_token_id\": 502", "\"eos_token_id\": 40");
  folder.write("generation_config.json", R"({"eos_token_id": [41, 42]})");
  const Model model = load();
  for (const Token end : {40, 41, 42, kEnd}) {
    const Reply reply = model.generate("Hello", forcing(end)).collect();
    EXPECT_EQ(ids_of(reply.tokens), std::vector{end});
    EXPECT_EQ(reply.text, "");
    EXPECT_EQ(reply.finish_reason, FinishReason::stop);
    EXPECT_EQ(reply.usage.generated_tokens, 1);
  }
}

TEST_F(EditedTest, AChatHasOneStartToken) {
  std::string tokenizer = read_text_file(folder.path() / "tokenizer.json");
  const size_t value = tokenizer.find("null", tokenizer.find("\"post_processor\""));
  folder.write("tokenizer.json", tokenizer.replace(value, 4, R"({"type": "TemplateProcessing", "pair": [],
      "single": [{"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
      "special_tokens": {"s": {"id": "s", "ids": [500], "tokens": ["<|endoftext|>"]}}})"));
  folder.write("chat_template.jinja", "<|endoftext|>{{ messages[0].content }}");
  const Model model = load();
  const Chat chat = Chat().add("user", "a");
  const std::vector<Token> tokens{kStart, model.tokenizer().encode("a", false).at(0)};
  EXPECT_EQ(model.encode(chat), tokens);
  EXPECT_EQ(model.generate(chat, greedy(1)).collect().usage.prompt_tokens, 2);
  EXPECT_EQ(model.generate("a", greedy(1)).collect().usage.prompt_tokens, 2);
}

TEST_F(EditedTest, AMissingTemplateFailsOnlyChats) {
  folder.write("tokenizer_config.json", "{}");
  const Model model = load();
  EXPECT_ERROR(model.generate(Chat().add("user", "Hello")), ErrorCode::unsupported, "raw text");
  EXPECT_EQ(model.generate("Hello", greedy(3)).collect().tokens.size(), 3);
}

TEST_F(EditedTest, SamplingDefaultsComeFromTheCheckpoint) {
  folder.write("generation_config.json", R"({"do_sample": true, "temperature": 3.0, "top_k": 2})");
  const Reply reply =
      load()
          .generate("Hello", {.sampling = {.seed = 1}, .max_tokens = 40, .ignore_eos = true, .logprobs = 2})
          .collect();
  std::set<int> ranks;
  for (const ScoredToken& scored : reply.tokens) {
    ranks.insert(scored.token == scored.top[0].token ? 0 : scored.token == scored.top[1].token ? 1 : 2);
  }
  EXPECT_EQ(ranks, (std::set{0, 1}));
}

TEST_F(EditedTest, InspectReportsWhatLoadThrows) {
  std::filesystem::remove(folder.path() / "tokenizer.json");
  EXPECT_ERROR(load(), ErrorCode::not_found, "tokenizer.json");
  EXPECT_NE(cpu_engine().inspect(folder.path()).obstacles.at(0).find("tokenizer.json"), std::string::npos);
  replace("config.json", "\"silu\"", "\"unheard_of\"");
  EXPECT_ERROR(load(), ErrorCode::unsupported, "unheard_of");
  EXPECT_NE(cpu_engine().inspect(folder.path()).obstacles.at(0).find("unheard_of"), std::string::npos);
}

}  // namespace
}  // namespace ingot
