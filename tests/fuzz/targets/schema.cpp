// The grammar of a reply. An input is a digit for the call syntax, and a schema: for 0 that of the answer,
// and else that of a strict tool which must be called. Tokens are drawn from the masks, and what ends is
// validated.
#include <algorithm>
#include <random>

#include "fuzz/target.hpp"
#include "grammar/validator.hpp"
#include "text/chat/json.hpp"
#include "text/grammar/matcher.hpp"
#include "text/grammar/reply_rules.hpp"
#include "text/replies.hpp"
#include "text/reply/value_reader.hpp"
#include "text/utf8.hpp"

namespace ingot::grammar {
namespace {

constexpr Token kEndToken = 256;
constexpr int64_t kSteps = 200'000;  // far below the real limit, so that a run tries many schemas
constexpr int kTokens = 200;

/// The bytes, the end token, markers, and pieces that cross the bounds of values.
const std::vector<std::string>& texts() {
  static const std::vector<std::string> all = [] {
    std::vector<std::string> texts;
    for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
    texts.insert(texts.end(), {"",
                               "\n</parameter>\n",
                               "<|\"|>",
                               "<tool_call>",
                               "</tool_call>",
                               "<|message|>",
                               "<|call|>",
                               "\",",
                               "\":",
                               "\"}",
                               "{\"",
                               "ab",
                               "a b",
                               "00",
                               "é",
                               "€😀",
                               "\\n",
                               "\\u",
                               "null",
                               "[]",
                               "<arg_key>",
                               "</arg_key>",
                               "<arg_value>",
                               "</arg_value>"});
    return texts;
  }();
  return all;
}

Token find_token(std::string_view text) {
  const auto found = std::ranges::find(texts(), text);
  return found == texts().end() ? -1 : static_cast<Token>(found - texts().begin());
}

/// Most mutations of JSON are not JSON, so it is mended as a model's would be.
std::string mend(std::string_view text) {
  ReplyInput input;
  input.append(text);
  input.end(/*turn_ended=*/true);
  ValueReader reader({});
  std::string json;
  while (input.ready() && !reader.done()) reader.step(input, json);
  reader.close(json);
  return json;
}

/// Any allowed token, but ever more often one that closes something.
Token draw(const TokenBits& mask, int step, std::mt19937& random) {
  const auto allows = [&](Token token) { return (mask[token / 32] >> (token % 32) & 1) != 0; };
  if (static_cast<int>(random() % 60) < step + 6) {
    for (const Token token : {kEndToken, kEndToken + 1, kEndToken + 2, Token{'"'}, Token{'}'}, Token{']'},
                              Token{')'}, Token{','}, find_token("</arg_value>"), find_token("</arg_key>")}) {
      if (allows(token) && random() % 4 != 0) return token;
    }
  }
  std::vector<Token> allowed;
  for (Token token = 0; token < std::ssize(texts()); ++token) {
    if (allows(token)) allowed.push_back(token);
  }
  return allowed[random() % allowed.size()];
}

/// Makes `call` again until it ends, with an allowance of work that starts small.
template <class Call>
auto in_slices(Matcher& matcher, std::mt19937& random, const Call& call) {
  for (int64_t slice = 1 + random() % 4000;; slice *= 8) {
    matcher.work().allowance = slice;
    try {
      return call();
    } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): the next slice goes on
    }
  }
}

/// Unset if the reply does not end in time, or passes a limit. `twin`, if there is one, follows in slices.
std::optional<std::string> generate(Matcher matcher, std::optional<Matcher> twin, std::mt19937& random) {
  std::string text;
  try {
    for (int step = 0; step < kTokens; ++step) {
      const TokenBits mask = *matcher.mask();
      if (twin) {
        require(*in_slices(*twin, random, [&] { return twin->mask(); }) == mask,
                "forgetting and interruptions change no mask");
      }
      const Token token = draw(mask, step, random);
      if (token == kEndToken) return text;
      matcher.accept(token);
      if (twin) in_slices(*twin, random, [&] { twin->accept(token); });
      text += texts()[token];
    }
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("too complex"), "a reply is never stuck");
  }
  return std::nullopt;
}

void check_reply(const ReplyForm& form, const std::string& text, const std::string& schema) {
  require(find_invalid_utf8(text) == std::string_view::npos, "a reply is UTF-8");
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') >= kDeepestArguments) return;
  const std::vector<ReplyPiece> pieces = parse(form, text, text.size(), 1, /*turn_ended=*/true);
  const bool is_call = !form.tools.empty();
  const jinja::Value value = pieces.empty() ? jinja::Value() : try_json_value(pieces.back().text);
  const bool is_alone = is_call ? pieces.size() == 2 && pieces[0].text == "f" : pieces.size() == 1;
  const bool holds = is_alone && !value.is_undefined() && Validator(try_json_value(schema)).accepts(value);
  if (!holds) fmt::print(stderr, "schema: {}\nreply: {}\nread as: {}\n", schema, text, pieces.back().text);
  require(holds, "a reply that ends is one value, which satisfies the schema");
}

void follow_schema(std::string_view input) {
  static const TokenIndex index(texts(), std::vector{kEndToken});
  if (input.empty()) return;
  const CallSyntax calls = numbered_syntax(input[0]);
  ReplyForm form{.syntax = syntax_of(calls, ReplyStart::answer), .json_answer = calls == CallSyntax::none};
  Grammar grammar(kSteps);
  Node start = kDead;
  std::string schema;
  const bool compiles = accepts([&] {
    schema = mend(input.substr(1));
    GenerateOptions options{.json_schema = schema};
    if (!form.json_answer) {
      options = {.tool_choice = ToolChoice::required, .required_tool = "f"};
      form.tools = {{"f", "", schema, true}};
    }
    start = add_reply(grammar, form.syntax, form.tools, options, find_token);
  });
  require(grammar.size() < kSteps, "the size of a grammar is metered");
  if (!compiles) return;
  std::mt19937 random(std::hash<std::string>()(schema));
  for (int run = 0; run < 2; ++run) {
    // It remembers so little that it forgets every few tokens.
    std::optional<Matcher> twin;
    if (run == 0) twin.emplace(grammar, start, index, MatcherMemory{random() % 50'000, 1 + random() % 4});
    const auto text = generate(Matcher(grammar, start, index), std::move(twin), random);
    if (text) check_reply(form, *text, schema);
  }
}

}  // namespace
}  // namespace ingot::grammar

FUZZ_TARGET(ingot::grammar::follow_schema)
