#include "checkpoint/gguf/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/json.hpp"

namespace ingot::gguf {
namespace {

enum class TokenType { normal = 1, unknown, control, user_defined, unused, byte };

using Names = std::array<std::string_view, 3>;

/// How a byte-level tokenizer splits text into words. A file has only the name.
struct WordRule {
  Names names;
  std::string_view pattern;  // empty for GPT-2's
  bool composes = false;     // text is first normalized to NFC
  bool whole_words = false;  // a word that is a token skips the merges
  bool adds_bos = false;     // unless the file says
  bool splits_digits = false;
  std::array<std::string_view, 2> earlier_patterns{};  // which split the text before `pattern` does
};

constexpr const char* kLlama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                                     R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::array kWordRules = {
    WordRule{.names = Names{"gpt-2"}},
    WordRule{.names = Names{"smollm"}, .splits_digits = true},
    WordRule{.names = Names{"llama-bpe", "llama3", "llama-v3"},
             .pattern = kLlama3Words,
             .whole_words = true,
             .adds_bos = true},
    WordRule{.names = Names{"lfm2"}, .pattern = kLlama3Words, .whole_words = true, .adds_bos = true},
    WordRule{.names = Names{"glm4"}, .pattern = kLlama3Words, .whole_words = true},
    WordRule{.names = Names{"deepseek-v3"},
             .pattern =
                 R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
                 R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             .earlier_patterns =
                 std::array<std::string_view, 2>{R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u30FF]+"}},
    WordRule{.names = Names{"qwen2", "deepseek-r1-qwen"},
             .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                        R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             .composes = true},
    WordRule{.names = Names{"qwen35"},
             .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
                        R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             .composes = true},
    WordRule{.names = Names{"tekken", "pixtral"},
             .pattern = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                        R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                        R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             .whole_words = true,
             .adds_bos = true},
    WordRule{.names = Names{"gpt-4o"},
             .pattern = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
                        R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
                        R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             .whole_words = true},
};

/// Special in Gemma 4's own tokenizer. The converter marks them as text, so that llama.cpp prints them.
constexpr std::array<std::string_view, 7> kGemmaMarkers = {
    "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
    "<|tool_response>", "<tool_response|>", "<|\"|>"};

constexpr std::array<std::string_view, 12> kTurnEnds = {
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>",    "<|return|>",
    "<|call|>",   "<eos>",      "<end_of_turn>",   "<turn|>",    "<|tool_response>", "<end_of_utterance>"};

constexpr const char* kSpaceMark = "\u2581";

TokenType type_of(const TokenTables& tables, size_t token) {
  const double type = token < tables.types.size() ? tables.types[token] : 1;
  return type >= 1 && type <= 6 ? static_cast<TokenType>(static_cast<int>(type)) : TokenType::unused;
}

bool is_special(const TokenTables& tables, size_t token) {
  const TokenType type = type_of(tables, token);
  return type == TokenType::control || type == TokenType::unknown ||
         (type == TokenType::user_defined && std::ranges::count(kGemmaMarkers, tables.tokens[token]) > 0);
}

bool is_phi3(const Header& header) {
  return header.metadata.text("general.architecture") == "phi3";
}

/// In the tokenizers of Phi-3 and Phi-4, the markers of a chat take up the white space after them. A file
/// does not say so.
bool strips_right(const Header& header, const std::string& token) {
  return is_phi3(header) && token != "<unk>" && token != "<s>" && token != "<|endoftext|>";
}

/// `role` is as in the key, such as "bos".
std::optional<Token> token_for(const Header& header, const std::string& role) {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
  // Some files say "none" with an id past the end.
  const std::optional<double> id = header.metadata.number(key, INT32_MIN, UINT32_MAX);
  if (id && (*id < 0 || *id >= static_cast<double>(header.tables.tokens.size()))) return std::nullopt;
  if (id) return static_cast<Token>(*id);
  constexpr std::array<std::string_view, 3> kSentencePieceRoles = {"unknown", "bos", "eos"};
  const auto usual = std::ranges::find(kSentencePieceRoles, role) - kSentencePieceRoles.begin();
  const bool has_usual =
      header.metadata.text("tokenizer.ggml.model") == "llama" && header.tables.tokens.size() > 3;
  return has_usual && usual < 3 ? std::optional(static_cast<Token>(usual)) : std::nullopt;
}

const WordRule& word_rule_of(const JsonField& metadata) {
  const std::string key = "tokenizer.ggml.pre";
  const std::string name = metadata[key].string();
  std::string known;
  for (const WordRule& rule : kWordRules) {
    if (!name.empty() && std::ranges::count(rule.names, name) > 0) return rule;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", rule.names[0]);
  }
  metadata.refuse(ErrorCode::unsupported, key, "the supported pre-tokenizers are " + known);
}

Json replacing(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

/// The parts of a tokenizer that are not lists.
struct Steps {
  Json normalizers = Json::array();
  Json pre_tokenizers = Json::array();
  Json decoders = Json::array();
  Json model{{"type", "BPE"}};
  bool adds_bos = false;
};

Steps byte_level_steps(const JsonField& metadata) {
  const WordRule& rule = word_rule_of(metadata);
  Steps steps{.adds_bos = rule.adds_bos};
  if (metadata.flag("tokenizer.ggml.normalizer.nfc").value_or(rule.composes))
    steps.normalizers.push_back({{"type", "NFC"}});
  if (rule.splits_digits) steps.pre_tokenizers.push_back({{"type", "Digits"}, {"individual_digits", true}});
  for (const std::string_view pattern : {rule.earlier_patterns[0], rule.earlier_patterns[1], rule.pattern}) {
    if (!pattern.empty())
      steps.pre_tokenizers.push_back({{"type", "Split"}, {"pattern", {{"Regex", pattern}}}});
  }
  steps.pre_tokenizers.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", rule.pattern.empty()}});
  steps.decoders.push_back({{"type", "ByteLevel"}});
  steps.model["ignore_merges"] = rule.whole_words;
  return steps;
}

/// Spaces are marked, nothing is split into words, and what has no token is spelled in bytes.
Steps sentence_piece_steps(const Header& header, bool usually_prefixes) {
  const JsonField& metadata = header.metadata;
  Steps steps{.decoders = {replacing(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}},
              .adds_bos = true};
  if (metadata.flag("tokenizer.ggml.add_space_prefix").value_or(usually_prefixes)) {
    if (const std::optional<std::string> scheme = metadata.text("tokenizer.ggml.metaspace.prepend_scheme")) {
      steps.pre_tokenizers.push_back({{"type", "Metaspace"},
                                      {"replacement", kSpaceMark},
                                      {"prepend_scheme", *scheme},
                                      {"split", false}});
    } else {
      steps.normalizers.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
    }
    steps.decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  steps.normalizers.push_back(replacing(" ", kSpaceMark));
  steps.model.update({{"byte_fallback", true}, {"fuse_unk", true}});
  if (const std::optional<Token> unknown = token_for(header, "unknown"))
    steps.model["unk_token"] = header.tables.tokens[*unknown];
  return steps;
}

void append_item(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

/// SentencePiece joins whichever two pieces make the token of the highest score, so its merges are all the
/// ways to cut each token in two.
std::string merges_by_score(const TokenTables& tables) {
  constexpr size_t kMaxPieceBytes = 256;
  std::unordered_set<std::string_view> pieces;
  std::vector<std::pair<double, size_t>> order;
  for (size_t token = 0; token < tables.tokens.size(); ++token) {
    if (type_of(tables, token) != TokenType::normal || tables.tokens[token].size() > kMaxPieceBytes) continue;
    pieces.insert(tables.tokens[token]);
    const double score = token < tables.scores.size() ? tables.scores[token] : 0;
    order.emplace_back(std::isnan(score) ? 0 : -score, token);
  }
  std::ranges::sort(order);
  std::string merges;
  for (const auto& [cost, token] : order) {
    const std::string_view whole = tables.tokens[token];
    for (size_t cut = whole.size(); cut-- > 1;) {
      if (pieces.contains(whole.substr(0, cut)) && pieces.contains(whole.substr(cut)))
        append_item(merges, fmt::format("[{},{}]", quote(whole.substr(0, cut)), quote(whole.substr(cut))));
    }
  }
  return merges;
}

std::string listed_merges(const TokenTables& tables) {
  std::string merges;
  for (const std::string& merge : tables.merges) append_item(merges, quote(merge));
  return merges;
}

Json post_processor_of(const Header& header, bool usually_adds_bos) {
  Json pieces = Json::array();
  Json ids = Json::object();
  const auto add = [&](const std::string& role, bool usually) {
    const std::optional<Token> token = token_for(header, role);
    if (!token || !header.metadata.flag(fmt::format("tokenizer.ggml.add_{}_token", role)).value_or(usually))
      return;
    pieces.push_back({{"SpecialToken", {{"id", role}}}});
    ids[role] = {{"ids", {*token}}};
  };
  add("bos", usually_adds_bos);
  pieces.push_back({{"Sequence", {{"id", "A"}}}});
  add("eos", false);
  return {{"type", "TemplateProcessing"}, {"single", pieces}, {"special_tokens", ids}};
}

}  // namespace

std::string tokenizer_json_of(const Header& header, const std::string& origin) {
  const JsonField& metadata = header.metadata;
  const TokenTables& tables = header.tables;
  const std::string kind = metadata["tokenizer.ggml.model"].string();
  if (kind != "gpt2" && kind != "llama" && kind != "gemma4")
    metadata.refuse(ErrorCode::unsupported, "tokenizer.ggml.model",
                    "only gpt2, llama and gemma4 are supported");
  for (const char* key : {"tokenizer.ggml.remove_extra_whitespaces", "tokenizer.ggml.normalizer.lowercase",
                          "tokenizer.ggml.normalizer.strip_accents"}) {
    if (metadata.enabled(key)) metadata.refuse(ErrorCode::unsupported, key, "that option is not supported");
  }
  if (tables.tokens.empty() || (kind != "llama" && tables.merges.empty()))
    fail(ErrorCode::bad_checkpoint, "{}: tokenizer.ggml.{} is missing", origin,
         tables.tokens.empty() ? "tokens" : "merges");

  std::string vocabulary;
  Json added = Json::array();
  for (size_t token = 0; token < tables.tokens.size(); ++token) {
    const TokenType type = type_of(tables, token);
    if (type == TokenType::unused) continue;
    append_item(vocabulary, fmt::format("{}:{}", quote(tables.tokens[token]), token));
    if (type == TokenType::normal || type == TokenType::byte) continue;
    added.push_back({{"content", tables.tokens[token]},
                     {"special", is_special(tables, token)},
                     {"rstrip", strips_right(header, tables.tokens[token])}});
  }
  Steps steps = kind == "gpt2" ? byte_level_steps(metadata) : sentence_piece_steps(header, kind == "llama");
  steps.model["vocab"] = verbatim("{" + vocabulary + "}");
  steps.model["merges"] =
      verbatim("[" + (kind == "llama" ? merges_by_score(tables) : listed_merges(tables)) + "]");
  return dump({{"added_tokens", std::move(added)},
               {"normalizer", {{"type", "Sequence"}, {"normalizers", steps.normalizers}}},
               {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps.pre_tokenizers}}},
               {"post_processor", post_processor_of(header, steps.adds_bos)},
               {"decoder", {{"type", "Sequence"}, {"decoders", steps.decoders}}},
               {"model", std::move(steps.model)}});
}

SpecialTokens special_tokens_of(const Header& header) {
  SpecialTokens tokens;
  for (const auto& [role, name] : {std::pair("bos", "bos_token"),
                                   {"eos", "eos_token"},
                                   {"unknown", "unk_token"},
                                   {"padding", "pad_token"}}) {
    if (const std::optional<Token> token = token_for(header, role))
      tokens[name] = header.tables.tokens[*token];
  }
  return tokens;
}

std::vector<Token> end_tokens_of(const Header& header) {
  std::vector<Token> tokens;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const std::optional<Token> token = token_for(header, role)) tokens.push_back(*token);
  }
  for (size_t token = 0; token < header.tables.tokens.size(); ++token) {
    if (!is_special(header.tables, token)) continue;
    const std::string& spelling = header.tables.tokens[token];
    // In gpt-oss, a reply goes on after the second of these.
    if (std::ranges::count(kTurnEnds, spelling) > 0 || (spelling == "<|end|>" && is_phi3(header)))
      tokens.push_back(static_cast<Token>(token));
  }
  return tokens;
}

}  // namespace ingot::gguf
