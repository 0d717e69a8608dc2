// An input is a tokenizer.json and a text. With no file, the text goes through published pipelines.
#include <nlohmann/json.hpp>
#include <optional>

#include "base/files.hpp"
#include "fuzz/sections.hpp"
#include "fuzz/target.hpp"
#include "text/tokenizer/stream_decoder.hpp"
#include "text/tokenizer/text_tokenizer.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using Tokens = std::vector<Token>;
constexpr size_t npos = std::string_view::npos;

void check_decoding(const TextTokenizer& tokenizer, const Tokens& tokens, bool skip_special) {
  StreamDecoder decoder(tokenizer, skip_special);
  std::string streamed;
  for (const Token token : tokens) {
    const std::string piece = decoder.push(token);
    require(find_invalid_utf8(piece) == npos, "every piece is UTF-8");
    streamed += piece;
  }
  streamed += decoder.flush();
  require(find_invalid_utf8(streamed) == npos, "the whole is UTF-8");
  require(streamed == tokenizer.decode(tokens, skip_special), "the pieces add up to the whole");
}

/// The tokens, unless the text is refused.
std::optional<Tokens> check_text(const TextTokenizer& tokenizer, std::string_view text) {
  Tokens bytes(text.begin(), text.end());
  for (Token& token : bytes) token %= tokenizer.size() + 1;
  check_decoding(tokenizer, bytes, true);

  Tokens tokens;
  if (!accepts([&] { tokens = tokenizer.encode(text, true); })) return std::nullopt;
  require(find_invalid_utf8(text) == npos, "only UTF-8 is encoded");
  for (const Token token : tokens) require(token >= 0 && token < tokenizer.size(), "ids are in range");
  check_decoding(tokenizer, tokens, false);
  require(tokenizer.encode(text, true, tokens.size()) == tokens, "a text that just fits is encoded");
  require(tokens.empty() || !accepts([&] { tokenizer.encode(text, true, tokens.size() - 1); }),
          "a text that does not fit is refused");
  return tokens;
}

/// Two more spellings with one id make BPE take each word whole.
void check_cuts(std::string json, std::string_view text, const Tokens& tokens) {
  constexpr std::string_view start = R"("vocab": {)";
  const size_t at = json.find(start);
  if (at == npos || json.find("added_tokens") != npos) return;
  json.insert(at + start.size(), R"("\uE000\uE001\uE002": 0, "\uE002\uE001\uE000": 0, )");
  accepts([&] { require(TextTokenizer(json, "f").encode(text, true) == tokens, "cuts change nothing"); });
}

void check_file(std::string_view json, std::string_view text) {
  std::optional<TextTokenizer> tokenizer;
  if (!accepts([&] { tokenizer.emplace(json, "f"); })) return;
  const std::optional<Tokens> tokens = check_text(*tokenizer, text);
  if (!tokens) return;
  check_cuts(std::string(json), text, *tokens);
  const std::vector<Span> first_half{{0, text.size() / 2}};
  accepts([&] { tokenizer->encode(text, first_half, tokenizer->find_control_tokens(text)); });
}

struct Published {
  TextTokenizer whole;
  TextTokenizer lossless;  // With no added tokens, some of which swallow spaces, and no normal form.
};

std::vector<Published> load_published() {
  const auto cases = nlohmann::json::parse(read_text_file("tests/text/tokenizer_cases.json"));
  std::vector<Published> all;
  for (const std::string name : {"qwen2", "gpt_oss", "smollm", "gemma"}) {
    const auto& variant = cases["variants"][name];
    auto document = cases["bases"][variant["base"].get<std::string>()];
    document.merge_patch(variant["patch"]);
    TextTokenizer whole(document.dump(), name);
    document.erase("added_tokens");
    if (name == "qwen2") document.erase("normalizer");
    all.push_back({std::move(whole), TextTokenizer(document.dump(), name)});
  }
  return all;
}

void check_published(std::string_view text) {
  static const std::vector<Published> all = load_published();
  const auto& [whole, lossless] = all[text.size() % all.size()];
  const bool encoded = check_text(whole, text).has_value();
  require(encoded == (find_invalid_utf8(text) == npos), "all UTF-8 is encoded");
  if (!encoded) return;
  for (const Token token : whole.encode(text, {}, whole.find_control_tokens("")))
    require(!whole.is_special(token), "untrusted text spells no control token");
  if (text.find("\u2581") != npos) return;  // Gemma's stands for a space.
  require(lossless.decode(lossless.encode(text, false), false) == text, "a text survives a round trip");
}

void check(std::string_view input) {
  const auto [json, text] = split_sections(input);
  if (json.empty()) return check_published(text);
  check_file(json, text);
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::check)
