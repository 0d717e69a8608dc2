#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "checkpoint/checkpoint.hpp"
#include "engine/checks.hpp"
#include "engine/internals.hpp"
#include "engine/model_text.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// In the order of their ids.
std::vector<tokenizing::AddedToken> read_added_tokens(const std::optional<JsonField>& list) {
  if (!list) return {};
  std::vector<std::string> ids = list->keys();
  std::stable_sort(ids.begin(), ids.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  std::vector<tokenizing::AddedToken> tokens;
  for (const std::string& id : ids) {
    const JsonField entry = (*list)[id].object();
    const bool special = entry.flag("special").value_or(false);
    tokens.push_back({.content = entry["content"].string(),
                      .special = special,
                      .normalized = entry.flag("normalized").value_or(!special),
                      .single_word = entry.flag("single_word").value_or(false),
                      .lstrip = entry.flag("lstrip").value_or(false),
                      .rstrip = entry.flag("rstrip").value_or(false)});
  }
  return tokens;
}

/// How a family of models marks a gap. Without `middle`, the suffix comes first and the prefix is continued.
struct GapMarkers {
  std::string_view prefix, suffix, middle;
};

constexpr auto kGapMarkers = std::to_array<GapMarkers>({
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},           // SantaCoder
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                             // Code Llama
    {"<PRE>", "<SUF>", "<MID>"},                                // the same, in some conversions
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"[PREFIX]", "[SUFFIX]", ""},                               // Codestral
});
constexpr auto kRepositoryMarkers =
    std::to_array<std::string_view>({"<|repo_name|>", "<repo_name>", "<reponame>"});
constexpr auto kFileMarkers =
    std::to_array<std::string_view>({"<|file_sep|>", "<file_sep>", "<|file_separator|>"});
/// An instruction-tuned model's config may list only the token that ends a turn.
constexpr auto kFillingEnds =
    std::to_array<std::string_view>({"<|fim_pad|>", "<fim_pad>", "<fim-pad>", "▁<EOT>", "<EOT>", "[MIDDLE]",
                                     "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<eos>"});
/// These are control tokens in a chat even where they are not special.
constexpr std::string_view kChatMarkers =
    "<think></think><tool_call></tool_call><tool_response></tool_response>";

const GapMarkers* find_gap_markers(const TextTokenizer& tokenizer) {
  const auto has = [&](std::string_view marker) { return marker.empty() || tokenizer.find(marker) >= 0; };
  const auto* found = std::ranges::find_if(kGapMarkers, [&](const GapMarkers& markers) {
    return has(markers.prefix) && has(markers.suffix) && has(markers.middle);
  });
  return found == kGapMarkers.end() ? nullptr : found;
}

/// Lays out a gap as the model's training did. Each text is encoded apart from the markers.
class InfillEncoder {
 public:
  InfillEncoder(const TextTokenizer& tokenizer, const GapMarkers& gap, size_t most_tokens)
      : tokenizer_(tokenizer),
        most_tokens_(most_tokens),
        prefix_(add_markers({&gap.prefix, 1})),
        suffix_(add_markers({&gap.suffix, 1})),
        middle_(add_markers({&gap.middle, 1})),
        repository_(add_markers(kRepositoryMarkers)),
        file_(add_markers(kFileMarkers)) {
    add_markers(kFillingEnds);
    // Qwen's and DeepSeek's markers are not special tokens.
    control_ = tokenizer.find_control_tokens(markup_);
    control_.ids.insert(control_.ids.end(), markers_.begin(), markers_.end());
    std::ranges::sort(control_.ids);

    const Tokens letter = tokenizer.encode("a", /*add_special=*/false);
    const Tokens framed = tokenizer.encode("a", /*add_special=*/true);
    start_.assign(framed.begin(), std::ranges::search(framed, letter).begin());
    adds_space_ = !letter.empty() && tokenizer.token_bytes(letter[0]).starts_with(' ');
  }

  InfillPrompt encode(const Infill& infill) const {
    // Where no marker parts files, they open the prefix.
    const bool has_own_place = !file_.empty() && !infill.files.empty();
    const bool opens_text = !infill.prefix.empty() && (has_own_place || infill.files.empty());
    const Tokens before = encode_text((adds_space_ && opens_text ? " " : "") + infill.prefix);
    const Tokens after = joined({suffix_, encode_text(infill.suffix)});
    // The models were shown the names of the repository and of the file, which editors do not send.
    const Tokens heading = repository_.empty() ? Tokens() : joined({repository_, encode_text("myproject\n")});
    const Tokens own_name = joined({file_, encode_text("filename\n")});

    size_t used = start_.size() + prefix_.size() + before.size() + after.size() + middle_.size();
    if (has_own_place) used += heading.size() + own_name.size();
    const std::vector<Tokens> files =
        encode_last_files(infill.files, most_tokens_ - std::min(used, most_tokens_));
    Tokens all_files;
    for (const Tokens& file : files) all_files.insert(all_files.end(), file.begin(), file.end());
    const Tokens outside =
        has_own_place && !files.empty() ? joined({heading, all_files, own_name}) : Tokens();
    const Tokens lead = joined({prefix_, has_own_place ? Tokens() : all_files, before});
    return {.tokens = middle_.empty() ? joined({start_, outside, after, lead})
                                      : joined({start_, outside, lead, after, middle_}),
            .stop_token_ids = markers_,
            .omitted_files = infill.files.size() - files.size()};
  }

 private:
  using Tokens = std::vector<Token>;

  static Tokens joined(std::initializer_list<Tokens> parts) {
    Tokens tokens;
    for (const Tokens& part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
    return tokens;
  }

  /// Notes those that the tokenizer has. Returns the first of them, or nothing.
  Tokens add_markers(std::span<const std::string_view> spellings) {
    Tokens first;
    for (const std::string_view spelling : spellings) {
      const Token token = spelling.empty() ? -1 : tokenizer_.find(spelling);
      if (token < 0) continue;
      if (first.empty()) first.push_back(token);
      markers_.push_back(token);
      markup_ += spelling;
    }
    return first;
  }

  /// As in the middle of a text. SentencePiece would put a space before it, so a sign that joins nothing goes
  /// first and takes that.
  Tokens encode_text(const std::string& text) const {
    constexpr size_t always_counted_bytes = size_t{1} << 20;
    const std::string sign = adds_space_ ? "☺" : "";
    const size_t limit = text.size() > always_counted_bytes ? 2 * most_tokens_ : SIZE_MAX;
    const Tokens tokens = tokenizer_.encode(sign + text, {}, control_, limit);
    return {std::ranges::mismatch(tokens, tokenizer_.encode(sign, {}, control_)).in1, tokens.end()};
  }

  /// As many as fit, in their order.
  std::vector<Tokens> encode_last_files(std::span<const Infill::File> files, size_t room) const {
    std::vector<Tokens> encoded;
    try {
      for (auto file = files.rbegin(); file != files.rend(); ++file) {
        Tokens tokens =
            joined({file_, encode_text(file_.empty() ? file->text + "\n" : file->name + "\n" + file->text)});
        if (tokens.size() > room) break;
        room -= tokens.size();
        encoded.push_back(std::move(tokens));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::context_length_exceeded) throw;
    }
    std::ranges::reverse(encoded);
    return encoded;
  }

  const TextTokenizer& tokenizer_;
  size_t most_tokens_;
  Tokens markers_;
  std::string markup_{kChatMarkers};                     // and the spellings of `markers_`
  Tokens prefix_, suffix_, middle_, repository_, file_;  // Each has one token, or none.
  ControlTokens control_;
  Tokens start_;  // What the tokenizer puts before a text.
  bool adds_space_ = false;
};

}  // namespace

struct Tokenizer::Impl {
  TextTokenizer text;
};

Tokenizer load_tokenizer(const Checkpoint& checkpoint) {
  using Impl = Internals::Impl<Tokenizer>;
  TokenizerSource source = checkpoint.tokenizer();
  if (source.is_tekken) source.json = tokenizing::tekken_to_tokenizer_json(source.json, source.origin);
  TextTokenizer text(source.json, source.origin, read_added_tokens(source.added_tokens));
  return Internals::wrap<Tokenizer>(std::make_shared<const Impl>(Impl{std::move(text)}));
}

const TextTokenizer& text_tokenizer_of(const Tokenizer& tokenizer) {
  return Internals::of(tokenizer).text;
}

Tokenizer::Tokenizer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  return load_tokenizer(*open_checkpoint(folder));
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special) const {
  return impl_->text.encode(text, add_special);
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special) const {
  return impl_->text.decode(tokens, skip_special);
}

std::string Tokenizer::token_bytes(Token token) const {
  return impl_->text.token_bytes(token);
}

int Tokenizer::size() const {
  return impl_->text.size();
}

bool Tokenizer::can_infill() const {
  return find_gap_markers(impl_->text) != nullptr;
}

InfillPrompt Tokenizer::encode_infill(const Infill& infill, int most_tokens) const {
  check_at_least("most_tokens", most_tokens, 0);
  const GapMarkers* markers = find_gap_markers(impl_->text);
  if (markers == nullptr)
    fail(ErrorCode::unsupported,
         "the tokenizer has no markers for fill-in-the-middle, such as <|fim_prefix|>");
  return InfillEncoder(impl_->text, *markers, most_tokens).encode(infill);
}

}  // namespace ingot
