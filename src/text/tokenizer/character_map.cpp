#include "text/tokenizer/character_map.hpp"

#include <utf8proc.h>

#include <cstring>
#include <memory>
#include <optional>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

/// The table is the size of a trie in 32 bits, the trie, and the replacements, each of which ends in a zero.
/// The trie is a double array in the format of darts-clone.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view table) {
    uint32_t trie_bytes = 0;
    if (table.size() < sizeof trie_bytes) refuse();
    std::memcpy(&trie_bytes, table.data(), sizeof trie_bytes);
    table.remove_prefix(sizeof trie_bytes);
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > table.size()) refuse();
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), table.data(), trie_bytes);
    replacements_ = table.substr(trie_bytes);
    if (find_invalid_utf8(replacements_) != std::string_view::npos) refuse();
  }

  std::string rewrite(std::string_view text, const Allowance& allowance) const {
    std::string result;
    utf8proc_int32_t state = 0;
    utf8proc_int32_t previous = 0;
    size_t begin = 0;
    for (size_t end = 0, next = 0; end < text.size(); end = next) {
      const auto point = static_cast<utf8proc_int32_t>(next_code_point(text, next));
      if (end > 0 && utf8proc_grapheme_break_stateful(previous, point, &state)) {
        append_grapheme(text.substr(begin, end - begin), allowance, result);
        begin = end;
      }
      previous = point;
    }
    append_grapheme(text.substr(begin), allowance, result);
    return result;
  }

 private:
  [[noreturn]] static void refuse() {
    fail(ErrorCode::bad_checkpoint, "the Precompiled normalizer's table is damaged");
  }

  /// Like the reference, and unlike SentencePiece, this replaces all of a short grapheme for its start.
  void append_grapheme(std::string_view grapheme, const Allowance& allowance, std::string& result) const {
    constexpr size_t short_bytes = 5;
    const auto whole = grapheme.size() <= short_bytes ? find_shortest(grapheme) : std::nullopt;
    if (whole) result += *whole;
    for (size_t begin = 0, end = 0; !whole && begin < grapheme.size(); begin = end) {
      next_code_point(grapheme, end);
      const std::string_view character = grapheme.substr(begin, end - begin);
      result += find_shortest(character).value_or(character);
      allowance.check_size(result.size());
    }
    allowance.check_size(result.size());
  }

  /// The replacement for the shortest start of `text` that has one.
  std::optional<std::string_view> find_shortest(std::string_view text) const {
    constexpr uint32_t is_value = 1U << 31;
    constexpr uint32_t ends_key = 1U << 8;
    constexpr uint32_t is_far = 1U << 9;
    const auto children_of = [&](size_t node) {
      return node ^ (size_t{units_[node] >> 10} << ((units_[node] & is_far) != 0 ? 8 : 0));
    };
    size_t children = children_of(0);
    for (const uint8_t byte : text) {
      const size_t node = children ^ byte;
      if (byte == 0 || node >= units_.size() || (units_[node] & (is_value | 0xFF)) != byte) break;
      children = children_of(node);
      if ((units_[node] & ends_key) == 0) continue;
      if (children >= units_.size()) refuse();
      const size_t offset = units_[children] & ~is_value;
      if (offset >= replacements_.size() || (replacements_[offset] & 0xC0) == 0x80) refuse();
      return &replacements_[offset];
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer character_map_normalizer(std::string_view table) {
  return [map = std::make_shared<const CharacterMap>(table)](std::string_view text, Allowance& allowance) {
    return map->rewrite(text, allowance);
  };
}

}  // namespace ingot::tokenizing
