#include "text/tokenizer/pipeline.hpp"

#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "text/tokenizer/tokenizer_file.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

using Json = SortedJson;

/// Null if the object lacks it.
const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

const Json& require(const Json& object, const std::string& key, Json::value_t type) {
  const Json& value = member(object, key);
  if (value.type() != type) {
    fail(ErrorCode::bad_checkpoint, "'{}': expected {}, found {}", key, Json(type).type_name(),
         value.is_null() ? "nothing" : value.type_name());
  }
  return value;
}

const std::string& text_of(const Json& object, const std::string& key) {
  return require(object, key, Json::value_t::string).get_ref<const std::string&>();
}

const Json& list_of(const Json& object, const std::string& key) {
  return require(object, key, Json::value_t::array);
}

bool flag_of(const Json& object, const std::string& key, bool otherwise = false) {
  return member(object, key).is_null() ? otherwise : require(object, key, Json::value_t::boolean).get<bool>();
}

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorCode::unsupported, "the {} '{}' is not supported", what, name);
}

void list_steps(const Json& component, const std::string& steps_key, std::vector<const Json*>& steps) {
  if (component.is_null()) return;
  if (text_of(component, "type") == "Sequence") {
    for (const Json& step : list_of(component, steps_key)) list_steps(step, steps_key, steps);
    return;
  }
  if (steps.size() == max_sequence_steps)
    fail(ErrorCode::bad_checkpoint, "the {} pass the limit of {} steps", steps_key, max_sequence_steps);
  steps.push_back(&component);
}

/// Calls `visit(step, type)` for a component, or for each step of it if it is a sequence.
template <class Visit>
void for_each_step(const Json& component, const std::string& steps_key, const Visit& visit) {
  std::vector<const Json*> steps;
  list_steps(component, steps_key, steps);
  for (const Json* step : steps) visit(*step, text_of(*step, "type"));
}

Pattern read_pattern(const Json& step) {
  const Json& pattern = require(step, "pattern", Json::value_t::object);
  return pattern.contains("Regex") ? Pattern::regex(text_of(pattern, "Regex"))
                                   : Pattern::literal(text_of(pattern, "String"));
}

Bpe read_model(const Json& model, BpeTables tables) {
  if (model.contains("type") && text_of(model, "type") != "BPE") refuse("model", text_of(model, "type"));
  require(model, "vocab", Json::value_t::object);
  list_of(model, "merges");
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, option);
    if (!value.is_null() && value != Json(0) && value != Json("")) refuse("BPE option", option);
  }
  BpeOptions options{.fuse_unknown = flag_of(model, "fuse_unk"),
                     .byte_fallback = flag_of(model, "byte_fallback"),
                     .ignore_merges = flag_of(model, "ignore_merges")};
  if (!member(model, "unk_token").is_null()) options.unknown = text_of(model, "unk_token");
  return {Vocabulary(std::move(tables.spellings), std::move(tables.ids)), tables.merges, std::move(options)};
}

Normalizer read_normalizer(const Json& step, const std::string& type) {
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return unicode_normalizer(type.back() == 'C', type[2] == 'K');
  if (type == "Prepend") return prepend_normalizer(text_of(step, "prepend"));
  if (type == "Replace") return replace_normalizer(read_pattern(step), text_of(step, "content"));
  refuse("normalizer", type);
}

SplitBehavior read_behavior(const Json& step) {
  const std::string name = step.contains("behavior") ? text_of(step, "behavior") : "Isolated";
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("split behavior", name);
}

PrependScheme read_scheme(const Json& step) {
  if (!flag_of(step, "add_prefix_space", true)) return PrependScheme::never;
  const std::string name = step.contains("prepend_scheme") ? text_of(step, "prepend_scheme") : "always";
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse("prepend_scheme", name);
}

const std::string& read_character(const Json& step, const std::string& key) {
  const std::string& text = text_of(step, key);
  if (count_code_points(text) != 1) {
    fail(ErrorCode::bad_checkpoint, "'{}': expected one character, found '{}'", key, text);
  }
  return text;
}

PreTokenizer read_pre_tokenizer(const Json& step, const std::string& type) {
  if (type == "Split")
    return split_pre_tokenizer(read_pattern(step), read_behavior(step), flag_of(step, "invert"));
  if (type == "ByteLevel")
    return byte_level_pre_tokenizer(flag_of(step, "add_prefix_space", true),
                                    flag_of(step, "use_regex", true));
  if (type == "Metaspace")
    return metaspace_pre_tokenizer(read_character(step, "replacement"), read_scheme(step),
                                   flag_of(step, "split", true));
  if (type == "Digits") {
    return split_pre_tokenizer(Pattern::linear_regex(R"(\p{N})"), flag_of(step, "individual_digits")
                                                                      ? SplitBehavior::isolated
                                                                      : SplitBehavior::contiguous);
  }
  if (type == "Punctuation")
    return split_pre_tokenizer(Pattern::linear_regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step));
  refuse("pre-tokenizer", type);
}

/// Those of the file, and then those of `more` that it lacks.
std::vector<AddedToken> list_added_tokens(const Json& document, std::span<const AddedToken> more) {
  std::vector<AddedToken> tokens;
  std::set<std::string> contents;
  if (!member(document, "added_tokens").is_null()) {
    for (const Json& entry : list_of(document, "added_tokens")) {
      tokens.push_back({.content = text_of(entry, "content"),
                        .special = flag_of(entry, "special"),
                        .normalized = flag_of(entry, "normalized"),
                        .single_word = flag_of(entry, "single_word"),
                        .lstrip = flag_of(entry, "lstrip"),
                        .rstrip = flag_of(entry, "rstrip")});
      contents.insert(tokens.back().content);
    }
  }
  for (const AddedToken& token : more) {
    if (!contents.contains(token.content)) tokens.push_back(token);
  }
  return tokens;
}

/// Like the reference, this numbers new tokens in order after the vocabulary, whatever ids the file states.
void add_tokens(std::vector<AddedToken> tokens, Pipeline& pipeline) {
  if (tokens.empty()) return;
  const Vocabulary& vocabulary = pipeline.bpe.vocabulary();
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

void read_template(const Json& step, Pipeline& pipeline) {
  if (!pipeline.prefix.empty() || !pipeline.suffix.empty())
    refuse("second post-processor", "TemplateProcessing");
  int texts = 0;
  for (const Json& piece : list_of(step, "single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string& name = text_of(require(piece, "SpecialToken", Json::value_t::object), "id");
    for (const Json& id :
         list_of(require(member(step, "special_tokens"), name, Json::value_t::object), "ids")) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= static_cast<uint64_t>(pipeline.size())) {
        fail(ErrorCode::bad_checkpoint, "the post-processor gives '{}' an id that is not in the vocabulary",
             name);
      }
      if (pipeline.prefix.size() + pipeline.suffix.size() == max_template_tokens)
        fail(ErrorCode::bad_checkpoint, "the post-processor passes the limit of {} tokens",
             max_template_tokens);
      (texts == 0 ? pipeline.prefix : pipeline.suffix).push_back(id.get<Token>());
    }
  }
  if (texts != 1) fail(ErrorCode::unsupported, "the post-processor's template must hold the text once");
}

/// Accepts the chains that can run a token at a time: rewrites, then bytes, then fusing, then a strip.
class DecoderReader {
 public:
  explicit DecoderReader(Decoder& decoder) : decoder_(decoder) {}

  void read(const Json& step, const std::string& type) {
    if (type == "Replace" || type == "Metaspace") {
      enter(Phase::rewrites, phase_ == Phase::rewrites, type);
      read_rewrite(step, type);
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

  void read_rewrite(const Json& step, const std::string& type) {
    const bool metaspace = type == "Metaspace";
    const Pattern pattern =
        metaspace ? Pattern::literal(read_character(step, "replacement")) : read_pattern(step);
    const std::string content = metaspace ? " " : text_of(step, "content");
    const bool drops_first = metaspace && read_scheme(step) != PrependScheme::never;
    const bool shortens =
        metaspace || (!pattern.fixed_text().empty() && content.size() <= pattern.fixed_text().size());
    if (!shortens) decoder_.may_pass_limits = true;
    decoder_.rewrites.push_back(replace_normalizer(pattern, content));
    decoder_.first_rewrites.push_back(replace_normalizer(pattern, drops_first ? "" : content));
  }

  void read_strip(const Json& step) {
    const auto count = [&](const char* key) {
      return require(step, key, Json::value_t::number_unsigned).get<uint64_t>();
    };
    if (count("stop") != 0) refuse("Strip decoder's option", "stop");
    decoder_.strip = read_character(step, "content");
    decoder_.strip_count = static_cast<int>(std::min<uint64_t>(count("start"), INT32_MAX));
  }

  Decoder& decoder_;
  Phase phase_ = Phase::rewrites;
};

Decoder read_decoder(const Json& component) {
  Decoder decoder;
  // With no decoder at all, the reference puts spaces between the spellings.
  if (component.is_null()) decoder.rewrites.push_back(prepend_normalizer(" "));
  DecoderReader reader(decoder);
  for_each_step(component, "decoders", [&](const Json& step, const auto& type) { reader.read(step, type); });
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
  BpeTables tables;
  const Json document = parse_tokenizer_file(json, tables);
  Pipeline pipeline{.bpe = read_model(require(document, "model", Json::value_t::object), std::move(tables))};
  for_each_step(member(document, "normalizer"), "normalizers", [&](const Json& step, const auto& type) {
    pipeline.normalizers.push_back(read_normalizer(step, type));
  });
  for_each_step(member(document, "pre_tokenizer"), "pretokenizers", [&](const Json& step, const auto& type) {
    pipeline.pre_tokenizers.push_back(read_pre_tokenizer(step, type));
  });
  add_tokens(list_added_tokens(document, more), pipeline);
  for_each_step(member(document, "post_processor"), "processors", [&](const Json& step, const auto& type) {
    if (type == "TemplateProcessing") return read_template(step, pipeline);
    if (type != "ByteLevel") refuse("post-processor", type);  // That one changes offsets, not ids.
  });
  pipeline.decoder = read_decoder(member(document, "decoder"));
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
