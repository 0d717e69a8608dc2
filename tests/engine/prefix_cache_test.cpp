// What chats save by the prefix cache, on each kind of cache and device, and that it changes no reply.
#include <algorithm>

#include "engine/fixtures.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

constexpr const char* kSwitchesFactors =
    "these prompts lie on both sides of LongRoPE's switch, at 128 tokens";

/// Earlier turns lose their reasoning, and the mark that opened it.
constexpr const char* kTemplate = R"({% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content.split('</think>')[-1] }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>)";

/// No snapshot is taken to save fewer tokens than this.
constexpr int kSlack = 16;

int common_tokens(const std::vector<Token>& a, const std::vector<Token>& b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

std::string numbered(const char* text, int first, int count) {
  std::string result;
  for (int i = first; i < first + count; ++i) result += std::to_string(i) + text;
  return result;
}

class PrefixCacheTest : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped()) return;
    std::filesystem::copy(GetParam().folder, folder_.path());
    folder_.write("chat_template.jinja", kTemplate);
    model = load_copy();
  }

  template <class Prompt>
  Reply ask(const Prompt& prompt) const {
    return model->generate(prompt, greedy(8)).collect();
  }

  /// Also expects the reply of a model that has seen nothing.
  template <class Prompt>
  Reply ask_and_compare(const Prompt& prompt) const {
    Reply reply = ask(prompt);
    expect_same(load_copy().generate(prompt, greedy(8)).collect().tokens, reply.tokens);
    return reply;
  }

  bool is_recurrent() const { return engine->inspect(folder_.path()).state_bytes > 0; }

  std::optional<Model> model;

 private:
  Model load_copy() const { return engine->load(folder_.path(), {.context_tokens = 1024, .max_running = 2}); }

  TempFolder folder_;
};

INSTANTIATE_FOR(scheduling_targets(), PrefixCacheTest);

TEST_P(PrefixCacheTest, ASystemPromptIsReusedOnceSeen) {
  const Chat system = Chat().add("system", numbered(" is a rule. ", 0, 20));
  const Chat first = Chat(system).add("user", numbered(" and what? ", 1, 6));
  const Chat second = Chat(system).add("user", numbered(" and who? ", 2, 6));
  const int shared = common_tokens(model->encode(first), model->encode(second));
  ASSERT_GT(shared, 100);
  EXPECT_EQ(ask(first).usage.cached_tokens, 0);
  EXPECT_NEAR(ask_and_compare(second).usage.cached_tokens, shared, is_recurrent() ? kSlack : 0);
}

TEST_P(PrefixCacheTest, APrefixOfTokensIsReusedOncePromptsHaveBranchedThere) {
  const auto prompt = [](Token question) {
    std::vector<Token> tokens = some_tokens(100, 1);
    tokens.insert(tokens.end(), 30, question);
    return tokens;
  };
  ask(prompt(401));
  EXPECT_EQ(ask(prompt(402)).usage.cached_tokens, is_recurrent() ? 0 : 100);
  EXPECT_EQ(ask_and_compare(prompt(403)).usage.cached_tokens, 100);
}

TEST_P(PrefixCacheTest, WorkStaysFlatInAChatThatDropsItsReasoning) {
  if (GetParam().folder.filename() == "phi3") GTEST_SKIP() << kSwitchesFactors;
  Chat chat;
  std::vector<Token> previous;
  for (int turn = 0; turn < 10; ++turn) {
    SCOPED_TRACE(turn);
    chat.add("user", numbered(" and then? ", turn, 1));
    const std::vector<Token> prompt = model->encode(chat);
    const Reply reply = turn == 9 ? ask_and_compare(chat) : ask(chat);
    const int shared = common_tokens(prompt, previous);
    ASSERT_TRUE(turn == 0 || shared < std::ssize(previous));
    EXPECT_NEAR(reply.usage.cached_tokens, shared, is_recurrent() ? kSlack : 0);
    EXPECT_LT(reply.usage.prompt_tokens - reply.usage.cached_tokens, 64);
    chat.add("assistant", reply.text + "</think>So it was.");
    previous = prompt;
  }
}

TEST_P(PrefixCacheTest, ARepeatAndAnEarlyEditGiveWhatAFreshModelGives) {
  std::vector<Token> prompt = some_tokens(150, 1);
  const Reply first = ask(prompt);
  const Reply repeat = ask(prompt);
  expect_same(first.tokens, repeat.tokens);
  EXPECT_EQ(repeat.usage.cached_tokens, 149);
  prompt[37] = 401;
  EXPECT_EQ(ask_and_compare(prompt).usage.cached_tokens, is_recurrent() ? 0 : 37);
}

TEST_P(PrefixCacheTest, RequestsAndSessionsShareOnlyWithinTheirScope) {
  if (GetParam().folder.filename() == "phi3") GTEST_SKIP() << kSwitchesFactors;
  const std::vector<Token> prompt = some_tokens(150, 1);
  const auto cached_for = [&](std::string scope) {
    return model->generate(prompt, {.max_tokens = 1, .cache_scope = std::move(scope)})
        .collect()
        .usage.cached_tokens;
  };
  EXPECT_EQ(cached_for("alice"), 0);
  EXPECT_EQ(cached_for("alice"), 149);
  EXPECT_EQ(cached_for("bob"), 0);
  Session session = model->open_session("carol");
  session.prefill(std::span(prompt).first(100));
  EXPECT_EQ(model->stats().total_cached_tokens, 149);
  session.fork().decode(2);
  EXPECT_EQ(model->stats().total_cached_tokens, 249);
  EXPECT_EQ(cached_for(""), 0);
  EXPECT_EQ(cached_for("carol"), 100);
}

TEST(LongRope, AReplyThatOutgrowsTheShortFactorsGoesOnAsALongPromptWould) {
  const auto load = [] { return Engine({.device = DeviceKind::cpu}).load("tests/fixtures/phi3"); };
  const auto reply_to = [](const Model& model, const std::vector<Token>& prompt, int tokens) {
    return model.generate(prompt, {.max_tokens = tokens, .min_tokens = tokens, .logprobs = 1}).collect();
  };
  const Model model = load();
  std::vector<Token> prompt = some_tokens(120, 1);
  const Reply crossing = reply_to(model, prompt, 16);
  for (int i = 0; i < 12; ++i) prompt.push_back(crossing.tokens.at(i).token);
  const Reply fresh = reply_to(load(), prompt, 4);
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(crossing.tokens.at(12 + i).token, fresh.tokens.at(i).token);
    EXPECT_EQ(crossing.tokens.at(12 + i).logprob, fresh.tokens.at(i).logprob);
  }
  // Each kind of sequence finds only its own keys.
  EXPECT_EQ(reply_to(model, prompt, 1).usage.cached_tokens, 131);
  const Model other = load();
  reply_to(other, some_tokens(120, 1), 1);
  EXPECT_EQ(reply_to(other, prompt, 1).usage.cached_tokens, 0);
}

TEST_P(PrefixCacheTest, AForkResumesWhereItWasMadeAfterItsSessionHasGoneOn) {
  Session trunk = model->open_session();
  trunk.prefill(some_tokens(70, 1));
  Session branch = trunk.fork();
  const Prediction ahead = trunk.decode(2, {.top = 5});
  trunk.decode(3);
  expect_same({ahead.next}, {branch.decode(2, {.top = 5}).next});
  EXPECT_EQ(model->stats().total_cached_tokens, 70);
}

}  // namespace
}  // namespace ingot
