// CPU time of the reply parser, the schema compiler and the masks, at a usual size and at ten times that.
// Usage: reply_scaling [PART OF A CASE'S NAME]
#include <algorithm>
#include <ctime>
#include <functional>
#include <random>

#include "text/grammar/matcher.hpp"
#include "text/grammar/reply_rules.hpp"
#include "text/reply/parser.hpp"

namespace ingot::grammar {
namespace {

/// `middle` again and again, with its number in place of each `@`, and then `after`.
struct Text {
  std::string before;
  std::string middle;
  std::string after;

  std::string operator()(int count) const {
    std::string text = before;
    for (int i = 0; i < count; ++i) {
      for (const char byte : middle) text += byte == '@' ? std::to_string(i) : std::string(1, byte);
    }
    return text + after;
  }
};

struct Case {
  std::string_view name;
  int usual;
  Text text;
};

const Case kReplies[] = {
    {"file in JSON",
     2000,
     {R"(<tool_call>{"name": "f", "arguments": {"s": ")", R"(  if (a[@] < b) { f(\"x\"); }\n)", "\"}}"}},
    {"file in tags",
     2000,
     {"<tool_call><function=f><parameter=s>\n", "  <a href=\"x\">@</a> more text\n", "</parameter>"}},
    {"calls", 100, {"", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"@\"}}\n</tool_call>\n", ""}},
    {"numbers", 10'000, {"<tool_call>f{a: [", "@, ", "]}"}},
    {"reasoning", 10'000, {"<think>", "so then ", "</think>"}},
    {"brackets in a string", 50'000, {"<tool_call>f{s: \"", "]", "\"}"}},
    {"unclosed strings", 2000, {"", "<tool_call>f{}{a: \"x ", ""}},
    {"unfinished thoughts", 2000, {"<think>", "<tool_call><function=f><parameter=s>", ""}},
};

const Case kSchemas[] = {
    {"properties",
     500,
     {R"({"properties": {)", R"("field_@": {"type": "string", "maxLength": 2@},)", R"("z": {}}})"}},
    {"enum", 1000, {R"({"enum": [)", R"("choice number @",)", "null]}"}},
    {"titled constants", 1000, {R"({"oneOf": [)", R"({"const": "choice @", "title": "@"},)", "false]}"}},
    {"tagged objects",
     100,
     {R"({"type": "object", "required": ["kind", "n"], "oneOf": [)",
      R"({"properties": {"kind": {"const": "kind @"}, "n": {"type": "integer"}}},)", "false]}"}},
    {"patterns",
     50,
     {R"({"properties": {)", R"("field_@": {"pattern": "^[a-z]{2,20}-@-\\d+$"},)", R"("z": {}}})"}},
    {"ranges",
     100,
     {R"({"properties": {)", R"("field_@": {"minimum": 0.5, "maximum": 1@},)", R"("z": {}}})"}},
    {"overlapping strings", 100, {R"({"anyOf": [)", R"({"minLength": 20, "maxLength": 100@},)", "false]}"}},
};

constexpr const char* kParameters = R"({"type": "object", "properties": {"s": {"type": "string"},
    "when": {"format": "date-time"}, "to": {"format": "email"}, "link": {"format": "uri"}}})";

double milliseconds(const std::function<void()>& action) {
  const std::clock_t start = std::clock();
  action();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// The bytes, an end token, and made-up words, some with a space before or punctuation after.
TokenIndex make_vocabulary() {
  std::vector<std::string> texts(151'936);
  std::mt19937 random(1);
  for (int byte = 0; byte < 256; ++byte) texts[byte] = std::string(1, static_cast<char>(byte));
  for (size_t token = 257; token < texts.size(); ++token) {
    if (random() % 2 == 0) texts[token] = " ";
    for (auto n = 2 + random() % 7; n > 0; --n) texts[token] += static_cast<char>('a' + random() % 26);
    if (random() % 30 == 0) texts[token] += "\",:}\\\n"[random() % 6];
  }
  return {std::move(texts), std::vector{256}};
}

void time_reply(const std::string& text) {
  ReplyParser parser(
      {{CallSyntax::hermes, "<think>", "</think>", ReplyStart::before_reasoning}, {{"f", "", kParameters}}});
  fmt::print("{} bytes, {:.1f} ms\n", text.size(), milliseconds([&] {
               for (size_t at = 0; at < text.size(); at += 4)
                 parser.push(std::string_view(text).substr(at, 4));
               parser.finish(/*turn_ended=*/true);
             }));
}

/// Compiles, and then writes up to 200 bytes at random.
void time_grammar(std::span<const Tool> tools, const GenerateOptions& options) {
  static const TokenIndex vocabulary = make_vocabulary();
  Grammar grammar;
  Node start = kDead;
  const double compiling = milliseconds([&] {
    start = add_reply(grammar, {CallSyntax::hermes}, tools, options, [](std::string_view) { return -1; });
  });
  fmt::print("{} steps, {:.1f} ms; ", grammar.work().spent(), compiling);
  Matcher matcher(grammar, start, vocabulary);
  std::mt19937 random(1);
  std::vector<double> times;
  for (bool goes_on = true; goes_on && times.size() < 200;) {
    std::shared_ptr<const TokenBits> mask;
    times.push_back(milliseconds([&] { mask = matcher.mask(); }));
    std::vector<Token> bytes;
    for (Token byte = 0; byte < 128; ++byte) {
      if (((*mask)[byte / 32] >> (byte % 32) & 1) != 0) bytes.push_back(byte);
    }
    goes_on = !bytes.empty();
    if (goes_on) matcher.accept(bytes[random() % bytes.size()]);
  }
  std::ranges::sort(times);
  fmt::print("masks: median {:.2f} ms, slowest {:.1f} ms\n", times[times.size() / 2], times.back());
}

void run(std::string_view filter) {
  const auto measure = [&](std::string_view name, int usual, const std::function<void(int)>& time) {
    if (name.find(filter) == std::string_view::npos) return;
    for (const int count : {usual, 10 * usual}) {
      fmt::print("{:<22}{:>7}: ", name, count);
      try {
        time(count);
      } catch (const Error& error) {
        fmt::print("{}\n", error.what());
      }
    }
  };
  for (const Case& reply : kReplies)
    measure(reply.name, reply.usual, [&](int n) { time_reply(reply.text(n)); });
  for (const Case& schema : kSchemas) {
    measure(schema.name, schema.usual, [&](int n) { time_grammar({}, {.json_schema = schema.text(n)}); });
  }
  measure("strict tools", 30, [](int count) {
    std::vector<Tool> tools;
    for (int i = 0; i < count; ++i) tools.push_back({fmt::format("tool_{}", i), "", kParameters, true});
    time_grammar(tools, {.tool_choice = ToolChoice::required});
  });
}

}  // namespace
}  // namespace ingot::grammar

int main(int argc, char** argv) {
  ingot::grammar::run(argc > 1 ? argv[1] : "");
}
