#include "runtime/encoder/text_queue.hpp"

namespace ingot {

std::vector<TextQueue::Choice> TextQueue::choose(int most_rows, int most_texts) {
  std::vector<Choice> chosen;
  chosen.reserve(most_texts);
  int64_t rows = 0;
  for (bool grew = true; grew;) {
    grew = false;
    for (Entry& entry : entries_) {
      if (std::ssize(chosen) == most_texts) break;
      if (entry.started == entry.request.texts.size()) continue;
      const int64_t length = std::ssize(entry.request.texts[entry.started].tokens);
      if (!chosen.empty() && rows + length > most_rows) continue;
      chosen.push_back({&entry, entry.started++});
      rows += length;
      grew = true;
    }
  }
  // Each comes first in its turn, so a long text is not passed over for ever.
  if (!entries_.empty()) entries_.splice(entries_.end(), entries_, entries_.begin());
  return chosen;
}

void TextQueue::fail_all(const Error& error) {
  for (Entry& entry : entries_) {
    if (!entry.error) entry.error = error;
  }
}

std::list<TextQueue::Entry> TextQueue::take_ended() noexcept {
  std::list<Entry> ended;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->error || entry->started == entry->request.texts.size() || entry->request.cancel.cancelled())
      ended.splice(ended.end(), entries_, entry);
  }
  return ended;
}

}  // namespace ingot
