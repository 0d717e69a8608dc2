#include "text/stop_matcher.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot {

void StopMatcher::Search::advance(char byte) {
  while (matched > 0 && (matched == stop.size() || stop[matched] != byte)) matched = border[matched];
  if (stop[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) fail(ErrorCode::invalid_argument, "a stop string is empty");
    if (find_invalid_utf8(stop) != std::string_view::npos) {
      fail(ErrorCode::invalid_argument, "a stop string is not valid UTF-8");
    }
    Search search{.stop = stop, .border = std::vector<size_t>(stop.size() + 1)};
    for (size_t i = 1; i < stop.size(); ++i) {
      search.advance(stop[i]);
      search.border[i + 1] = search.matched;
    }
    search.matched = 0;
    searches_.push_back(std::move(search));
  }
}

std::string StopMatcher::push(std::string_view text, bool may_stop) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t completed = 0;
    for (Search& search : searches_) {
      search.advance(byte);
      if (search.matched == search.stop.size()) completed = std::max(completed, search.matched);
    }
    if (may_stop && completed > 0) {
      found_ = held_.substr(held_.size() - completed);
      held_.resize(held_.size() - completed);
      return std::exchange(held_, {});
    }
  }
  size_t partial = 0;
  for (const Search& search : searches_) partial = std::max(partial, search.matched);
  std::string ready = held_.substr(0, held_.size() - partial);
  held_.erase(0, ready.size());
  return ready;
}

std::string StopMatcher::flush() {
  for (Search& search : searches_) search.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace ingot
