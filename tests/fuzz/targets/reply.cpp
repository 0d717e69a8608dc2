// The reply parser. An input is a digit for the call syntax, a byte of switches, and what a model wrote.
#include <algorithm>
#include <optional>

#include "fuzz/target.hpp"
#include "text/chat/json.hpp"
#include "text/replies.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using Kind = ReplyPiece::Kind;
using Pieces = std::vector<ReplyPiece>;

constexpr const char* kParameters = R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"},
    "a": {"type": "array"}, "e": {"type": ["string", "object", "null"]}, "r": {"$ref": "#/properties/r"}}})";

bool is_utf8(std::string_view text) {
  return find_invalid_utf8(text) == std::string_view::npos;
}

/// As a decoder gives it. A bad byte becomes a wide character, since those are what the parser could split.
std::string decoded(std::string_view bytes) {
  std::string text;
  for (size_t bad = 0; (bad = find_invalid_utf8(bytes)) != std::string_view::npos;
       bytes.remove_prefix(bad + 1)) {
    text.append(bytes.substr(0, bad)).append("€");
  }
  return text.append(bytes);
}

Pieces parse_characters(const ReplyForm& form, std::string_view text, bool turn_ended) {
  ReplyParser parser(form);
  Pieces pieces;
  const auto take = [&](const Pieces& more) {
    for (const ReplyPiece& piece : more) require(is_utf8(piece.text), "each piece is whole characters");
    append(pieces, more);
  };
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    next_code_point(text, end);
    take(parser.push(text.substr(at, end - at)));
  }
  take(parser.finish(turn_ended));
  size_t place = 0;
  for (const Span& span : parser.reasoning()) {
    require(place <= span.begin && span.begin <= span.end, "the stretches of reasoning are in order");
    place = span.end;
  }
  return pieces;
}

/// Unset if the reply fails.
template <class Parse>
std::optional<Pieces> attempt(Parse parse) {
  std::optional<Pieces> pieces;
  accepts([&] { pieces = parse(); });
  return pieces;
}

void check_calls(const ReplyForm& form, const Pieces& pieces, bool turn_ended) {
  const auto calls = std::ranges::count(pieces, Kind::call, &ReplyPiece::kind);
  require(calls == 0 || !form.tools.empty(), "without tools nothing is a call");
  require(calls <= 1 || form.parallel_calls, "there is one call at most unless they may be parallel");
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].kind == Kind::arguments) {
      require(i > 0 && pieces[i - 1].kind == Kind::call, "arguments follow their name, with nothing between");
    }
    if (pieces[i].kind != Kind::call || !turn_ended) continue;
    require(i + 1 < pieces.size() && pieces[i + 1].kind == Kind::arguments, "a finished call has arguments");
    const jinja::Value arguments = try_json_value(pieces[i + 1].text);
    require(arguments.is_dict() && arguments.depth() <= kDeepestArguments, "they are a JSON object");
  }
}

void read_reply(std::string_view input) {
  if (input.size() < 2) return;
  const auto is_set = [&](int bit) { return (input[1] >> bit & 1) != 0; };
  const CallSyntax calls = numbered_syntax(input[0]);
  ReplyForm form{
      .syntax = syntax_of(calls, is_set(0) ? ReplyStart::in_reasoning : ReplyStart::before_reasoning),
      .parallel_calls = !is_set(1),
      .json_answer = is_set(2)};
  if (!is_set(3)) form.tools = {{"f", "", kParameters}, {"g"}, {"h", "", kParameters, true}};
  const bool turn_ended = !is_set(4);
  const std::string text = decoded(input.substr(2));

  const auto whole = attempt([&] { return parse(form, text, text.size(), 1, turn_ended); });
  const size_t hash = std::hash<std::string>()(text);
  for (const auto& divided : {attempt([&] { return parse_characters(form, text, turn_ended); }), attempt([&] {
                                return parse(form, text, hash % (text.size() + 1), 1 + hash % 13, turn_ended);
                              })}) {
    require(whole.has_value() == divided.has_value(), "a reply fails or not however it is divided");
    const auto same = [](const ReplyPiece& a, const ReplyPiece& b) {
      return a.kind == b.kind && a.text == b.text;
    };
    require(!whole || std::ranges::equal(*whole, *divided, same),
            "the pieces are the same however it is divided");
  }
  if (whole) check_calls(form, *whole, turn_ended);
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::read_reply)
