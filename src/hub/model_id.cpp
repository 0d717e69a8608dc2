#include "hub/model_id.hpp"

#include <algorithm>
#include <tuple>

#include "base/encodings.hpp"

namespace ingot {
namespace {

constexpr size_t kMaxNameBytes = 96;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && !name.starts_with('.') && !name.starts_with('-') &&
         name.find_first_not_of(kNameCharacters) == std::string_view::npos;
}

/// Whether `text` is names with slashes between them.
bool is_names(std::string_view text) {
  for (size_t slash = 0; (slash = text.find('/')) != std::string_view::npos; text.remove_prefix(slash + 1)) {
    if (!is_name(text.substr(0, slash))) return false;
  }
  return is_name(text);
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<ModelId> ModelId::parse(std::string_view text) {
  ModelId id{std::string(text.substr(0, text.find_first_of("@:")))};
  for (const auto& [mark, other, part] :
       {std::tuple('@', ':', &id.revision), std::tuple(':', '@', &id.quantization)}) {
    const size_t start = text.find(mark);
    if (start == std::string_view::npos) continue;
    const std::string_view rest = text.substr(start + 1);
    *part = rest.substr(0, rest.find(other));
    if (part->empty() || rest.find(mark) != std::string_view::npos || *part != printable(*part))
      return std::nullopt;
  }
  // The cache writes the slash as "--", so the hub allows that in no name.
  if (std::count(id.repo.begin(), id.repo.end(), '/') != 1 || id.repo.find("--") != std::string::npos ||
      !is_names(id.repo) || !is_names(id.revision)) {
    return std::nullopt;
  }
  return id;
}

std::string ModelId::to_string() const {
  return repo + (quantization.empty() ? "" : ":" + quantization) + (revision == "main" ? "" : "@" + revision);
}

bool is_sha1(std::string_view text) {
  return is_hex(text, 40);
}

bool is_sha256(std::string_view text) {
  return is_hex(text, 64);
}

}  // namespace ingot
