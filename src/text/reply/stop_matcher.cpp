#include "text/reply/stop_matcher.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot {

size_t StopMatcher::Search::advance(size_t matched, char byte) const {
  while (matched > 0 && (matched == stop.size() || stop[matched] != byte)) matched = border[matched];
  return stop[matched] == byte ? matched + 1 : matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) : matched_(stops.size()) {
  std::vector<Search> searches;
  for (const std::string& stop : stops) {
    if (stop.empty()) fail(ErrorCode::invalid_argument, "a stop string is empty");
    if (find_invalid_utf8(stop) != std::string_view::npos) {
      fail(ErrorCode::invalid_argument, "a stop string is not valid UTF-8");
    }
    Search search{.stop = stop, .border = std::vector<size_t>(stop.size() + 1)};
    for (size_t i = 1; i < stop.size(); ++i) search.border[i + 1] = search.advance(search.border[i], stop[i]);
    searches.push_back(std::move(search));
  }
  searches_ = std::make_shared<const std::vector<Search>>(std::move(searches));
}

std::string StopMatcher::push(std::string_view text, bool may_stop) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t completed = 0;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Search& search = (*searches_)[i];
      matched_[i] = search.advance(matched_[i], byte);
      if (matched_[i] == search.stop.size()) completed = std::max(completed, matched_[i]);
    }
    if (may_stop && completed > 0) {
      found_ = held_.substr(held_.size() - completed);
      held_.resize(held_.size() - completed);
      return std::exchange(held_, {});
    }
  }
  const size_t partial = matched_.empty() ? 0 : std::ranges::max(matched_);
  std::string ready = held_.substr(0, held_.size() - partial);
  held_.erase(0, ready.size());
  return ready;
}

std::string StopMatcher::flush() {
  std::ranges::fill(matched_, 0);
  return std::exchange(held_, {});
}

}  // namespace ingot
