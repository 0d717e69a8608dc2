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

Notes::Id Notes::with_text(Id id, Text state, std::string text) {
  return number({notes_[id]->list, state, lacks_text(id), std::move(text)});
}

bool Notes::has_index(Id id, int32_t index) const {
  return std::ranges::binary_search(list(id).indices, index);
}

Notes::Id Notes::add_index(Id id, int32_t index, Work& work) {
  work.spend(16 + index_count(id) * sizeof(int32_t) / kCopiedBytesPerStep + 2 * list(id).texts.size());
  List longer = list(id);
  longer.indices.insert(std::ranges::lower_bound(longer.indices, index), index);
  return number({.list = number_list(std::move(longer)), .lacks_text = lacks_text(id)});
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
  if (blurs && !lacks_text(id) && !follows_earlier(id, {&byte, 1})) return with_text(id, Text::blurred);
  return with_text(id, Text::kept, note.text + byte);
}

std::pair<int, int> Notes::alike_bytes(Id id, uint8_t byte, bool blurs) const {
  if (!keeps_text(id)) return {0, 255};
  if (!blurs || lacks_text(id)) return {byte, byte};
  // The gap between the bytes with which earlier texts go on.
  const std::string& text = notes_[id]->text;
  const std::vector<std::string>& texts = list(id).texts;
  const auto next_byte = [&](const std::string& earlier, int otherwise) {
    const bool goes_on = earlier.size() > text.size() && earlier.starts_with(text);
    return goes_on ? int{static_cast<uint8_t>(earlier[text.size()])} : otherwise;
  };
  const auto next = std::ranges::lower_bound(texts, text + static_cast<char>(byte));
  const int above = next == texts.end() ? 256 : next_byte(*next, 256);
  if (above == byte) return {byte, byte};
  return {next == texts.begin() ? 0 : next_byte(*std::prev(next), -1) + 1, above - 1};
}

Notes::Id Notes::blur(Id id) {
  return keeps_text(id) && !follows_earlier(id) ? with_text(id, Text::blurred) : id;
}

bool Notes::repeats(Id id) const {
  return keeps_text(id) && std::ranges::binary_search(list(id).texts, notes_[id]->text);
}

Notes::Id Notes::close_text(Id id, bool blurs, Work& work) {
  const Note& note = *notes_[id];
  if (blurs) return number({.list = note.list, .lacks_text = true});
  work.spend(16 + 2 * member_count(id));
  List longer = list(id);
  longer.texts.insert(std::ranges::lower_bound(longer.texts, note.text), note.text);
  return number({.list = number_list(std::move(longer))});
}

Notes::Id Notes::copy(const Notes& other, Id id) {
  Note note = *other.notes_[id];
  note.list = number_list(other.list(id));
  return number(std::move(note));
}

}  // namespace ingot::grammar
