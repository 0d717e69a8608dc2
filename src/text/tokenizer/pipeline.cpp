#include "text/tokenizer/pipeline.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/json_field.hpp"
#include "text/tokenizer/character_map.hpp"
#include "text/tokenizer/tokenizer_file.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

void refuse_field(const JsonField& field, JsonFault /*fault*/, std::string_view problem) {
  fail(ErrorCode::bad_checkpoint, "'{}' {}", field.name(), problem);
}

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorCode::unsupported, "the {} '{}' is not supported", what, name);
}

void list_steps(const JsonField& component, const std::string& steps_key, std::vector<JsonField>& steps) {
  if (!component) return;
  if (component["type"].string() == "Sequence") {
    const JsonField list = component[steps_key];
    for (size_t i = 0; i < list.size(); ++i) list_steps(list.item(i), steps_key, steps);
    return;
  }
  if (steps.size() == max_sequence_steps)
    fail(ErrorCode::bad_checkpoint, "the {} pass the limit of {} steps", steps_key, max_sequence_steps);
  steps.push_back(component);
}

/// Calls `visit(step, type)` for a component, or for each step of it if it is a sequence.
template <class Visit>
void for_each_step(const JsonField& component, const std::string& steps_key, const Visit& visit) {
  std::vector<JsonField> steps;
  list_steps(component, steps_key, steps);
  for (const JsonField& step : steps) visit(step, step["type"].string());
}

Pattern read_pattern(const JsonField& step) {
  const JsonField pattern = step["pattern"];
  return pattern.contains("Regex") ? Pattern::regex(pattern["Regex"].string())
                                   : Pattern::literal(pattern["String"].string());
}

Bpe read_bpe(const JsonField& model, ModelTables tables) {
  // Only their types are left to check.
  model["vocab"].object();
  model["merges"].size();
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const JsonField value = model[option];
    if (value && !value.equals("0") && !value.equals(R"("")")) refuse("BPE option", option);
  }
  BpeOptions options{.fuse_unknown = model["fuse_unk"].boolean_or(false),
                     .byte_fallback = model["byte_fallback"].boolean_or(false),
                     .ignore_merges = model["ignore_merges"].boolean_or(false)};
  if (const JsonField unknown = model["unk_token"]) options.unknown = unknown.string();
  return {Vocabulary(std::move(tables.spellings), std::move(tables.ids)), tables.merges, std::move(options)};
}

WordPiece read_word_piece(const JsonField& model, ModelTables tables) {
  model["vocab"].object();
  return {Vocabulary(std::move(tables.spellings), std::move(tables.ids)), model["unk_token"].string(),
          model["continuing_subword_prefix"].string(),
          static_cast<size_t>(model["max_input_chars_per_word"].integer(0, INT32_MAX))};
}

Unigram read_unigram(const JsonField& model, ModelTables tables) {
  if (tables.scores.empty() || tables.scores.size() != tables.ids.size())
    model["vocab"].refuse("of a Unigram model must list tokens with their scores");
  if (model["byte_fallback"].boolean_or(false)) refuse("Unigram option", "byte_fallback");
  if (!model["unk_id"]) fail(ErrorCode::unsupported, "a Unigram model without an 'unk_id' is not supported");
  const Token unknown = model["unk_id"].integer(0, static_cast<int>(tables.ids.size()) - 1);
  return {Vocabulary(std::move(tables.spellings), std::move(tables.ids)), std::move(tables.scores), unknown};
}

/// Older files do not name their model.
std::string model_type_of(const JsonField& model) {
  if (model.contains("type")) return model["type"].string();
  if (model["vocab"].is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "BPE";
}

WordModel read_word_model(const JsonField& model, ModelTables tables) {
  const std::string type = model_type_of(model);
  if (type == "BPE") return read_bpe(model, std::move(tables));
  if (type == "WordPiece") return read_word_piece(model, std::move(tables));
  if (type == "Unigram") return read_unigram(model, std::move(tables));
  refuse("model", type);
}

Normalizer read_normalizer(const JsonField& step, const std::string& type) {
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return unicode_normalizer(type.back() == 'C', type[2] == 'K');
  if (type == "Prepend") return prepend_normalizer(step["prepend"].string());
  if (type == "Replace") return replace_normalizer(read_pattern(step), step["content"].string());
  if (type == "Lowercase") return bert_normalizer({.lowercases = true});
  if (type == "Strip") return strip_normalizer(step["strip_left"].boolean(), step["strip_right"].boolean());
  if (type == "BertNormalizer") {
    const bool lowercases = step["lowercase"].boolean();
    return bert_normalizer({.cleans = step["clean_text"].boolean(),
                            .spaces_ideographs = step["handle_chinese_chars"].boolean(),
                            .strips_accents = step["strip_accents"].boolean_or(lowercases),
                            .lowercases = lowercases});
  }
  if (type == "Precompiled") {
    const std::optional<std::string> table = decode_base64(step["precompiled_charsmap"].string());
    if (!table) step["precompiled_charsmap"].refuse("must be base64");
    return character_map_normalizer(*table);
  }
  refuse("normalizer", type);
}

SplitBehavior read_behavior(const JsonField& step) {
  const std::string name = step.contains("behavior") ? step["behavior"].string() : "Isolated";
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("split behavior", name);
}

PrependScheme read_scheme(const JsonField& step) {
  if (!step["add_prefix_space"].boolean_or(true)) return PrependScheme::never;
  const std::string name = step.contains("prepend_scheme") ? step["prepend_scheme"].string() : "always";
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse("prepend_scheme", name);
}

const std::string& read_character(const JsonField& step, const std::string& key) {
  const std::string& text = step[key].string();
  if (count_code_points(text) != 1) step[key].refuse("must be one character");
  return text;
}

PreTokenizer read_pre_tokenizer(const JsonField& step, const std::string& type) {
  if (type == "Split")
    return split_pre_tokenizer(read_pattern(step), read_behavior(step), step["invert"].boolean_or(false));
  if (type == "ByteLevel")
    return byte_level_pre_tokenizer(step["add_prefix_space"].boolean_or(true),
                                    step["use_regex"].boolean_or(true));
  if (type == "Metaspace")
    return metaspace_pre_tokenizer(read_character(step, "replacement"), read_scheme(step),
                                   step["split"].boolean_or(true));
  if (type == "Digits") {
    return split_pre_tokenizer(Pattern::linear_regex(R"(\p{N})"), step["individual_digits"].boolean_or(false)
                                                                      ? SplitBehavior::isolated
                                                                      : SplitBehavior::contiguous);
  }
  if (type == "Punctuation")
    return split_pre_tokenizer(Pattern::linear_regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step));
  if (type == "WhitespaceSplit")
    return split_pre_tokenizer(Pattern::linear_regex(R"(\s+)"), SplitBehavior::removed);
  if (type == "BertPreTokenizer") {
    return split_pre_tokenizer(Pattern::linear_regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), SplitBehavior::removed,
                               /*invert=*/true);
  }
  refuse("pre-tokenizer", type);
}

/// Those of the file, and then those of `more` that it lacks.
std::vector<AddedToken> list_added_tokens(const JsonField& document, std::span<const AddedToken> more) {
  std::vector<AddedToken> tokens;
  std::set<std::string> contents;
  for (const JsonField& entry : document["added_tokens"].items()) {
    if (!entry.is_object()) entry.refuse("must be an object with a 'content'");
    tokens.push_back({.content = entry["content"].string(),
                      .special = entry["special"].boolean_or(false),
                      .normalized = entry["normalized"].boolean_or(false),
                      .single_word = entry["single_word"].boolean_or(false),
                      .lstrip = entry["lstrip"].boolean_or(false),
                      .rstrip = entry["rstrip"].boolean_or(false)});
    contents.insert(tokens.back().content);
  }
  for (const AddedToken& token : more) {
    if (!contents.contains(token.content)) tokens.push_back(token);
  }
  return tokens;
}

/// Like the reference, this numbers new tokens in order after the vocabulary, whatever ids the file states.
void add_tokens(std::vector<AddedToken> tokens, Pipeline& pipeline) {
  if (tokens.empty()) return;
  const Vocabulary& vocabulary = pipeline.vocabulary();
  std::map<std::string, Token> new_ids;
  size_t bytes = 0;
  for (const AddedToken& token : tokens) bytes += token.content.size();
  Allowance allowance(bytes);
  size_t spelled_bytes = 0;
  for (AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    token.spelling =
        token.normalized ? normalize(pipeline.normalizers, token.content, allowance) : token.content;
    allowance.check_size(spelled_bytes += token.spelling.size());
    if (std::max(token.content.size(), token.spelling.size()) > max_added_token_bytes) {
      fail(ErrorCode::bad_checkpoint, "the added token '{:.20}...' passes the limit of {} bytes",
           token.content, max_added_token_bytes);
    }
    token.id = vocabulary.find(token.content);
    if (token.id == no_token) {
      token.id = new_ids.emplace(token.content, vocabulary.entries() + static_cast<Token>(new_ids.size()))
                     .first->second;
    }
    pipeline.added[token.id] = token;
  }
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (const auto& [id, token] : pipeline.added) (token.normalized ? normalized : raw).push_back(token);
  pipeline.raw_matcher = AddedTokenMatcher(std::move(raw));
  pipeline.normalized_matcher = AddedTokenMatcher(std::move(normalized));
}

/// Accepts the chains that can run a token at a time: rewrites, then bytes, then fusing, then a strip.
class DecoderReader {
 public:
  explicit DecoderReader(Decoder& decoder) : decoder_(decoder) {}

  void read(const JsonField& step, const std::string& type) {
    if (type == "Replace" || type == "Metaspace") {
      enter(Phase::rewrites, phase_ == Phase::rewrites, type);
      read_rewrite(step, type);
    } else if (type == "WordPiece") {
      enter(Phase::rewrites, phase_ == Phase::rewrites, type);
      read_joining(step);
    } else if (type == "ByteFallback") {
      enter(Phase::bytes, phase_ == Phase::rewrites, type);
      decoder_.bytes = Decoder::Bytes::fallback;
    } else if (type == "ByteLevel") {
      enter(Phase::fused, phase_ == Phase::rewrites, type);
      decoder_.bytes = Decoder::Bytes::alphabet;
    } else if (type == "Fuse") {
      enter(Phase::fused, phase_ != Phase::stripped, type);
    } else if (type == "Strip") {
      enter(Phase::stripped, phase_ == Phase::fused, type);
      read_strip(step);
    } else {
      refuse("decoder", type);
    }
  }

 private:
  enum class Phase { rewrites, bytes, fused, stripped };

  void enter(Phase phase, bool allowed, std::string_view type) {
    if (!allowed)
      fail(ErrorCode::unsupported, "the decoder '{}' is not supported at its place in the chain", type);
    phase_ = phase;
  }

  void read_rewrite(const JsonField& step, const std::string& type) {
    const bool metaspace = type == "Metaspace";
    const Pattern pattern =
        metaspace ? Pattern::literal(read_character(step, "replacement")) : read_pattern(step);
    const std::string content = metaspace ? " " : step["content"].string();
    const bool drops_first = metaspace && read_scheme(step) != PrependScheme::never;
    const bool shortens =
        metaspace || (!pattern.fixed_text().empty() && content.size() <= pattern.fixed_text().size());
    if (!shortens) decoder_.may_pass_limits = true;
    decoder_.rewrites.push_back(replace_normalizer(pattern, content));
    decoder_.first_rewrites.push_back(replace_normalizer(pattern, drops_first ? "" : content));
  }

  /// Words get a space before them, and the pieces within a word lose their prefix.
  void read_joining(const JsonField& step) {
    if (!decoder_.rewrites.empty()) decoder_.may_pass_limits = true;  // Alone, it adds one byte.
    decoder_.rewrites.emplace_back([prefix = step["prefix"].string()](std::string_view piece, Allowance&) {
      return piece.starts_with(prefix) ? std::string(piece.substr(prefix.size())) : fmt::format(" {}", piece);
    });
    if (!step["cleanup"].boolean()) return;
    constexpr std::pair<const char*, const char*> cleanups[] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (const auto& [spaced, joined] : cleanups) {
      decoder_.rewrites.push_back(replace_normalizer(Pattern::literal(spaced), joined));
      decoder_.first_rewrites.push_back(decoder_.rewrites.back());
    }
  }

  void read_strip(const JsonField& step) {
    if (step["stop"].integer(0, INT32_MAX) != 0) refuse("Strip decoder's option", "stop");
    decoder_.strip = read_character(step, "content");
    decoder_.strip_count = static_cast<int>(std::min<double>(step["start"].number(0, HUGE_VAL), INT32_MAX));
  }

  Decoder& decoder_;
  Phase phase_ = Phase::rewrites;
};

Decoder read_decoder(const JsonField& component) {
  Decoder decoder;
  // With no decoder at all, the reference puts spaces between the spellings.
  if (!component) decoder.rewrites.push_back(prepend_normalizer(" "));
  DecoderReader reader(decoder);
  for_each_step(component, "decoders",
                [&](const JsonField& step, const auto& type) { reader.read(step, type); });
  return decoder;
}

/// A decoder that passes a limit does so here, and not in the middle of a reply.
void try_decoder(const Pipeline& pipeline) {
  for (Token token = 0; token < pipeline.size(); ++token) {
    const std::string_view spelling = pipeline.spelling(token);
    if (spelling.empty()) continue;
    for (const bool first : {false, true}) pipeline.decoder.to_bytes(spelling, first);
  }
}

/// `truncation` and `padding` are left over from training. transformers turns them off too.
Pipeline read_document(std::string_view json, std::span<const AddedToken> more) {
  ModelTables tables;
  const JsonField document = JsonField::tracked(parse_tokenizer_file(json, tables), refuse_field);
  Pipeline pipeline{.model = read_word_model(document["model"], std::move(tables))};
  for_each_step(document["normalizer"], "normalizers", [&](const JsonField& step, const auto& type) {
    pipeline.normalizers.push_back(read_normalizer(step, type));
  });
  for_each_step(document["pre_tokenizer"], "pretokenizers", [&](const JsonField& step, const auto& type) {
    pipeline.pre_tokenizers.push_back(read_pre_tokenizer(step, type));
  });
  add_tokens(list_added_tokens(document, more), pipeline);
  bool is_framed = false;
  for_each_step(document["post_processor"], "processors", [&](const JsonField& step, const auto& type) {
    if (type == "ByteLevel") return;  // It changes offsets, not ids.
    if (type != "TemplateProcessing" && type != "BertProcessing" && type != "RobertaProcessing")
      refuse("post-processor", type);
    if (is_framed) refuse("second post-processor", type);
    pipeline.frames = read_post_processor(step, pipeline.size());
    is_framed = pipeline.frames.single.tokens.size() > 1;
  });
  pipeline.decoder = read_decoder(document["decoder"]);
  if (pipeline.decoder.may_pass_limits) try_decoder(pipeline);
  return pipeline;
}

}  // namespace

Pipeline read_pipeline(std::string_view json, std::string_view name, std::span<const AddedToken> more) {
  try {
    return read_document(json, more);
  } catch (const Error& error) {
    const bool unsupported = error.code() == ErrorCode::unsupported;
    fail(unsupported ? error.code() : ErrorCode::bad_checkpoint, "{}: {}", name, error.what());
  }
}

}  // namespace ingot::tokenizing
