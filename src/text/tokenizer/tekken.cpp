// A tekken.json is a tiktoken vocabulary: byte strings in the order of their rank, and no merges. Its first
// ids are special tokens, and the token of rank r comes r places after them.
#include "text/tokenizer/tekken.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <vector>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json_field.hpp"
#include "text/tokenizer/byte_alphabet.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/vocabulary.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

constexpr size_t max_tekken_token_bytes = 256;  // Finding a token's merge is quadratic in this.
constexpr int max_tekken_special_tokens = 1 << 16;

/// Files up to version 7 may list no special tokens, and then have these.
constexpr std::array unlisted_special_tokens = {"<unk>",
                                                "<s>",
                                                "</s>",
                                                "[INST]",
                                                "[/INST]",
                                                "[AVAILABLE_TOOLS]",
                                                "[/AVAILABLE_TOOLS]",
                                                "[TOOL_RESULTS]",
                                                "[/TOOL_RESULTS]",
                                                "[TOOL_CALLS]",
                                                "[IMG]",
                                                "<pad>",
                                                "[IMG_BREAK]",
                                                "[IMG_END]",
                                                "[PREFIX]",
                                                "[MIDDLE]",
                                                "[SUFFIX]",
                                                "[SYSTEM_PROMPT]",
                                                "[/SYSTEM_PROMPT]",
                                                "[TOOL_CONTENT]"};

void check_rank(const JsonField& entry, size_t place) {
  if (entry["rank"].integer(0, max_id) != static_cast<int>(place))
    entry["rank"].refuse(fmt::format("must be {}, its place in the list", place));
}

std::vector<std::string> read_special_tokens(const JsonField& file) {
  const JsonField config = file["config"];
  std::vector<std::string> tokens;
  for (const JsonField& entry : file["special_tokens"].items()) {
    check_rank(entry, tokens.size());
    tokens.push_back(entry["token_str"].string());
  }
  if (!file["special_tokens"]) {
    const std::string& version = config["version"].string();
    if (version.size() != 2 || version < "v1" || version > "v7")
      config["version"].refuse("must be v7 or earlier in a file without special_tokens");
    tokens.assign(unlisted_special_tokens.begin(), unlisted_special_tokens.end());
  }
  const int count = config["default_num_special_tokens"].integer(static_cast<int>(tokens.size()),
                                                                 max_tekken_special_tokens);
  while (std::ssize(tokens) < count) tokens.push_back(fmt::format("<SPECIAL_{}>", tokens.size()));
  return tokens;
}

/// The first `count` byte strings, each with its rank for an id. A file has more than its model uses.
Vocabulary read_ranks(const JsonField& list, size_t count) {
  if (list.size() < count) list.refuse(fmt::format("must have the {} tokens that the config counts", count));
  StringList tokens;
  std::vector<Token> ranks;
  for (size_t rank = 0; rank < count; ++rank) {
    const JsonField entry = list.item(rank);
    check_rank(entry, rank);
    const JsonField text = entry["token_bytes"];
    const std::string bytes = decode_base64(text.string()).value_or("");
    if (bytes.empty() || bytes.size() > max_tekken_token_bytes)
      text.refuse(fmt::format("must be 1 to {} bytes in base64", max_tekken_token_bytes));
    if (rank < letter_of_byte.size() && bytes != std::string(1, static_cast<char>(rank)))
      text.refuse(fmt::format("must be the byte {}", rank));
    tokens.push_back(bytes);
    ranks.push_back(static_cast<Token>(rank));
  }
  Vocabulary vocabulary(std::move(tokens), std::move(ranks));
  for (Token rank = 0; rank < vocabulary.size(); ++rank) {
    if (vocabulary.find(vocabulary.spelling(rank)) != rank)
      list.item(rank).refuse("must differ from all others");
  }
  return vocabulary;
}

/// Where the last of the merges that make `token` joins it, if merging makes it at all.
///
/// tiktoken joins the two neighbours that together have the lowest rank, the leftmost first. Wherever that
/// makes this token, its bytes have merged just as they do alone. So one merge for each token, in the order
/// of rank, gives the same ids. A merge for every way to split it, which is usual, breaks ties otherwise.
std::optional<size_t> last_seam(std::string_view token, const Vocabulary& ranks) {
  struct Part {
    size_t start;
    uint32_t rank;  // together with the next; `no_token` becomes the highest
  };
  std::vector<Part> parts;
  for (size_t start = 0; start < token.size(); ++start) parts.push_back({start, UINT32_MAX});
  const auto rate = [&](size_t i) {
    const size_t end = i + 2 < parts.size() ? parts[i + 2].start : token.size();
    parts[i].rank =
        i + 1 < parts.size() ? ranks.find(token.substr(parts[i].start, end - parts[i].start)) : no_token;
  };
  for (size_t i = 0; i < parts.size(); ++i) rate(i);
  while (parts.size() > 2) {
    const auto best = std::min_element(parts.begin(), parts.end(),
                                       [](const Part& a, const Part& b) { return a.rank < b.rank; });
    if (best->rank == UINT32_MAX) return std::nullopt;
    const size_t i = best - parts.begin();
    parts.erase(best + 1);
    rate(i);
    if (i > 0) rate(i - 1);
  }
  return parts.size() == 2 ? std::optional(parts[1].start) : std::nullopt;
}

/// As a JSON string in the byte-level alphabet.
std::string quoted_letters(std::string_view bytes) {
  std::string text = "\"";
  for (const uint8_t byte : bytes) {
    if (byte == '"' || byte == '\\') text += '\\';
    append_utf8(text, letter_of_byte[byte]);
  }
  return text + '"';
}

void add_item(std::string& list, const std::string& item) {
  list += list.empty() ? "" : ",";
  list += item;
}

}  // namespace

std::string tekken_to_tokenizer_json(std::string_view tekken, const std::string& name) {
  if (tekken.starts_with("version https://git-lfs"))
    fail(ErrorCode::bad_checkpoint, "{} is a Git LFS pointer: run `git lfs pull` in its folder", name);
  const JsonField file = JsonField::parse(tekken, name);
  const JsonField config = file["config"].object();
  const std::vector<std::string> special = read_special_tokens(file);
  const auto first = static_cast<int>(special.size());
  const int size = config["default_vocab_size"].integer(first + std::ssize(letter_of_byte), max_id);
  const Vocabulary ranks = read_ranks(file["vocab"], size - first);
  const auto start = std::find(special.begin(), special.end(), "<s>");
  if (start == special.end()) file["special_tokens"].refuse("must have <s>");

  std::string added;
  std::string vocabulary;
  std::string merges;
  std::set<std::string_view> seen;
  for (int id = 0; id < first; ++id) {
    if (!seen.insert(special[id]).second || ranks.find(special[id]) != no_token) {
      fail(ErrorCode::bad_checkpoint, "{}: the special token {} is spelled as another token is", name,
           printable(special[id]));
    }
    add_item(added, fmt::format(R"({{"id":{},"content":{},"special":true,"normalized":false,)"
                                R"("single_word":false,"lstrip":false,"rstrip":false}})",
                                id, quote(special[id])));
    add_item(vocabulary, fmt::format("{}:{}", quote(special[id]), id));
  }
  for (Token rank = 0; rank < ranks.size(); ++rank) {
    const std::string_view token = ranks.spelling(rank);
    add_item(vocabulary, fmt::format("{}:{}", quoted_letters(token), first + rank));
    if (const std::optional<size_t> seam = last_seam(token, ranks))
      add_item(merges, fmt::format("[{},{}]", quoted_letters(token.substr(0, *seam)),
                                   quoted_letters(token.substr(*seam))));
  }
  return fmt::format(R"({{
    "added_tokens": [{}],
    "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
      {{"type": "Split", "pattern": {{"Regex": {}}}, "behavior": "Isolated", "invert": false}},
      {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}},
    "post_processor": {{"type": "TemplateProcessing",
      "single": [{{"SpecialToken": {{"id": "<s>"}}}}, {{"Sequence": {{"id": "A"}}}}],
      "special_tokens": {{"<s>": {{"ids": [{}]}}}}}},
    "decoder": {{"type": "ByteLevel"}},
    "model": {{"type": "BPE", "ignore_merges": true, "vocab": {{{}}}, "merges": [{}]}}}})",
                     added, quote(config["pattern"].string()), start - special.begin(), vocabulary, merges);
}

}  // namespace ingot::tokenizing
