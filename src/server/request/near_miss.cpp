#include "server/request/near_miss.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdlib>

namespace ingot::server {
namespace {

/// The fewest letters that a name needs to be recognised with 0, 1 and 2 slips.
constexpr std::array<size_t, 3> letters_for_slips{1, 4, 9};

bool is_within(std::string_view one, std::string_view other, int slips) {
  const auto same = static_cast<size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  one.remove_prefix(same);
  other.remove_prefix(same);
  if (one.empty() || other.empty()) return std::ssize(one) + std::ssize(other) <= slips;
  if (slips == 0) return false;
  const auto after = [&](size_t of_one, size_t of_other) {
    return is_within(one.substr(of_one), other.substr(of_other), slips - 1);
  };
  const bool is_swap = one.size() > 1 && other.size() > 1 && one[0] == other[1] && one[1] == other[0];
  return after(1, 0) || after(0, 1) || after(1, 1) || (is_swap && after(2, 2));
}

}  // namespace

NearMisses::Spelling::Spelling(std::string_view text) : whole(text) {
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::ispunct(byte) != 0 || letter == ' ') continue;
    letters += static_cast<char>(std::tolower(byte));
    present |= uint32_t{1} << (byte % 32);
  }
}

std::string_view NearMisses::find(std::string_view word) const {
  const Spelling given(word);
  for (int slips = 0; slips < std::ssize(letters_for_slips); ++slips) {
    for (const Spelling& name : names_) {
      if (name.letters.size() < letters_for_slips[slips]) continue;
      if (std::abs(std::ssize(name.letters) - std::ssize(given.letters)) > slips) continue;
      if (std::popcount(name.present ^ given.present) > 2 * slips) continue;
      if (is_within(name.letters, given.letters, slips)) return name.whole;
    }
  }
  return {};
}

}  // namespace ingot::server
