#include "text/grammar/notes.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

constexpr size_t kNoteOverheadBytes = 128;
constexpr size_t kCopiedBytesPerStep = 16;

}  // namespace

int32_t Notes::number_list(List list) {
  const auto [found, added] = list_numbers_.try_emplace(std::move(list), static_cast<int32_t>(lists_.size()));
  if (!added) return found->second;
  lists_.push_back(&found->first);
  bytes_ += kNoteOverheadBytes + found->first.indices.size() * sizeof(int32_t);
  for (const std::string& text : found->first.texts) bytes_ += sizeof(std::string) + text.size();
  return found->second;
}

Notes::Id Notes::number(Note note) {
  const auto [found, added] = numbers_.try_emplace(std::move(note), static_cast<Id>(notes_.size()));
  if (!added) return found->second;
  notes_.push_back(&found->first);
  bytes_ += kNoteOverheadBytes + found->first.text.size();
  return found->second;
}

bool Notes::has_index(Id id, int32_t index) const {
  return std::ranges::binary_search(list(id).indices, index);
}

Notes::Id Notes::add_index(Id id, int32_t index, Work& work) {
  work.spend(16 + index_count(id) * sizeof(int32_t) / kCopiedBytesPerStep + 2 * list(id).texts.size());
  List longer = list(id);
  longer.indices.insert(std::ranges::lower_bound(longer.indices, index), index);
  return number({.list = number_list(std::move(longer))});
}

bool Notes::follows_earlier(Id id, std::string_view more) const {
  if (!keeps_text(id)) return false;
  const std::string text = notes_[id]->text + std::string(more);
  const auto next = std::ranges::lower_bound(list(id).texts, text);
  return next != list(id).texts.end() && next->starts_with(text);
}

Notes::Id Notes::add_byte(Id id, char byte, bool blurs, Work& work) {
  if (!keeps_text(id)) return id;
  const Note& note = *notes_[id];
  work.spend(8 + note.text.size() / kCopiedBytesPerStep);
  if (blurs && !lacks_text(id) && !follows_earlier(id, {&byte, 1})) return number({note.list, Text::blurred});
  return number({note.list, Text::kept, note.text + byte});
}

Notes::Id Notes::blur(Id id) {
  return keeps_text(id) && !follows_earlier(id) ? number({notes_[id]->list, Text::blurred}) : id;
}

bool Notes::repeats(Id id) const {
  return keeps_text(id) && std::ranges::binary_search(list(id).texts, notes_[id]->text);
}

Notes::Id Notes::close_text(Id id, Work& work) {
  work.spend(16 + 2 * member_count(id));
  List longer = list(id);
  if (const std::string& text = notes_[id]->text; keeps_text(id)) {
    longer.texts.insert(std::ranges::lower_bound(longer.texts, text), text);
  } else {
    longer.lacks_text = true;
  }
  return number({.list = number_list(std::move(longer))});
}

Notes::Id Notes::copy(const Notes& other, Id id) {
  return number({number_list(other.list(id)), other.notes_[id]->state, other.notes_[id]->text});
}

}  // namespace ingot::grammar
