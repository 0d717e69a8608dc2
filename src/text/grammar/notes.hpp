// What a path through a grammar remembers of an open array or object, so that no member comes twice.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/limits.hpp"

namespace ingot::grammar {

/// Numbers the notes of paths, so that equal ones compare as equal integers. Notes never change: an operation
/// gives the number of its result.
///
/// A member that the schema lists is noted by its index, and any other by its text. A mask tries every token,
/// and would make a state for each if it kept their texts. So it *blurs* them: a text that no earlier one
/// starts with is known to be new, and is dropped, as is one that has ended.
class Notes {
 public:
  using Id = int32_t;
  static constexpr Id kNone = 0;

  Notes() { number({.list = number_list({})}); }

  bool has_index(Id id, int32_t index) const;
  Id add_index(Id id, int32_t index, Work& work);
  size_t index_count(Id id) const { return list(id).indices.size(); }
  size_t member_count(Id id) const {
    return index_count(id) + list(id).texts.size() + (lacks_text(id) ? 1 : 0);
  }

  Id open_text(Id id) { return with_text(id, Text::kept); }
  Id add_byte(Id id, char byte, bool blurs, Work& work);
  /// The bytes around `byte` for which `add_byte` gives the same.
  std::pair<int, int> alike_bytes(Id id, uint8_t byte, bool blurs) const;
  Id blur(Id id);
  /// Whether the open text is that of an earlier member.
  bool repeats(Id id) const;
  Id close_text(Id id, bool blurs, Work& work);

  bool is_open(Id id) const { return notes_[id]->state != Text::closed; }
  bool keeps_text(Id id) const { return notes_[id]->state == Text::kept; }
  /// Whether an earlier text was blurred, so that any other may repeat it.
  bool lacks_text(Id id) const { return notes_[id]->lacks_text; }
  /// Whether an earlier text that is known starts with the open one and `more`.
  bool follows_earlier(Id id, std::string_view more = {}) const;

  /// The number here of what has that number in `other`.
  Id copy(const Notes& other, Id id);
  /// Roughly, of the memory that it takes.
  size_t bytes() const { return bytes_; }

 private:
  struct List {
    std::vector<int32_t> indices;    // ascending
    std::vector<std::string> texts;  // ascending
    auto operator<=>(const List&) const = default;
  };
  enum class Text { closed, kept, blurred };
  struct Note {
    int32_t list = 0;  // of the members that have ended
    Text state = Text::closed;
    bool lacks_text = false;
    std::string text;
    auto operator<=>(const Note&) const = default;
  };

  const List& list(Id id) const { return *lists_[notes_[id]->list]; }
  int32_t number_list(List list);
  Id number(Note note);
  Id with_text(Id id, Text state, std::string text = {});

  std::map<List, int32_t> list_numbers_;
  std::vector<const List*> lists_;
  std::map<Note, Id> numbers_;
  std::vector<const Note*> notes_;
  size_t bytes_ = 0;
};

}  // namespace ingot::grammar
