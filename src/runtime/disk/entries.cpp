#include "runtime/disk/entries.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <iterator>
#include <set>

#include "runtime/cache/cache.hpp"

namespace ingot {
namespace {

/// A window's pages are kept for so many rows more before a point, as a prompt may depart there.
constexpr int kWindowSlack = 256;

/// The `end` and the `group` of entries.
using EntryPlaces = std::set<std::pair<int, int32_t>>;

/// Names the entries of one prefix by a chain of hashes, whose root is the identity and the scope.
class EntryNames {
 public:
  EntryNames(const EntrySpace& space, const KeyedPrefix& prefix) : prefix_(prefix) {
    links_.push_back(
        sha256_of({std::as_bytes(std::span(space.identity)), std::as_bytes(std::span(prefix.scope))}));
    for (int end = kLinkRows; end <= std::ssize(prefix.keys); end += kLinkRows)
      links_.push_back(hash(end / kLinkRows - 1, end, kLinkKind));
  }

  /// Later rows get earlier dates, so that a prefix outlives what follows it.
  Entry entry(int32_t group, int end) const {
    return {group, end, hash(end / kLinkRows, end, group), now_ - std::chrono::microseconds(end)};
  }

 private:
  static constexpr int kLinkRows = 32;
  static constexpr int32_t kLinkKind = kStateGroup - 1;

  /// Of a link, and the rows from there to `end`. A row of an image is -1 and the image's digest.
  Sha256 hash(int link, int end, int32_t kind) const {
    std::vector<int64_t> words{kind};
    for (int row = link * kLinkRows; row < end; ++row) {
      const RowKey key = prefix_.keys[row];
      words.push_back(std::max<RowKey>(key, -1));
      if (key < 0) std::ranges::copy(prefix_.images.at(key), std::back_inserter(words));
    }
    return sha256_of({std::as_bytes(std::span(links_[link])), std::as_bytes(std::span(words))});
  }

  const KeyedPrefix& prefix_;
  std::vector<Sha256> links_;  // after each `kLinkRows`
  EntryFolder::Date now_ = EntryFolder::Date::clock::now();
};

/// Adds what resuming at `position` takes, and the pages that queries up to `slack` rows earlier read.
void add_places(const EntrySpace& space, int position, int slack, EntryPlaces& places) {
  for (int32_t g = 0; g < std::ssize(space.groups); ++g) {
    const int tokens = space.groups[g].page_tokens;
    for (int page = space.groups[g].first_page(position - slack); page * tokens < position; ++page)
      places.emplace(std::min((page + 1) * tokens, position), g);
  }
  if (space.states.slots > 0) places.emplace(position, kStateGroup);
}

/// No later position can be resumed, as a group without a window lacks the page before it.
int last_candidate(const EntrySpace& space, const EntryNames& names, int held, int length) {
  for (int32_t g = 0; g < std::ssize(space.groups); ++g) {
    if (space.groups[g].window > 0) continue;
    const int tokens = space.groups[g].page_tokens;
    int end = (held / tokens + 1) * tokens;
    while (end <= length && space.folder->has(names.entry(g, end).name)) end += tokens;
    length = std::min(length, end - 1);
  }
  return length;
}

/// A quick test of whether `position` is worth a closer look.
bool has_ends_at(const EntrySpace& space, const EntryNames& names, int position) {
  for (int32_t g = space.states.slots > 0 ? kStateGroup : 0; g < std::ssize(space.groups); ++g) {
    if (!space.folder->has(names.entry(g, position).name)) return false;
  }
  return true;
}

bool is_state(const Entry& entry) {
  return entry.group == kStateGroup;
}

}  // namespace

std::vector<Entry> entries_to_read(const EntrySpace& space, const KeyedPrefix& prefix, int held) {
  const EntryNames names(space, prefix);
  const auto is_held = [&](const Entry& entry) { return entry.end <= held; };
  const auto is_missing = [&](const Entry& entry) {
    return !is_held(entry) && !space.folder->has(entry.name);
  };
  for (int position = last_candidate(space, names, held, static_cast<int>(prefix.keys.size()));
       position >= held + kWorthSharing; --position) {
    if (!has_ends_at(space, names, position)) continue;
    EntryPlaces places;
    add_places(space, position, 0, places);
    std::vector<Entry> entries;
    for (const auto& [end, group] : places) entries.push_back(names.entry(group, end));
    if (std::ranges::any_of(entries, is_missing)) continue;
    for (const Entry& entry : entries) space.folder->set_date(entry.name, entry.date);
    std::erase_if(entries, is_held);
    // Slots are few, so a snapshot comes last, when it is about to be used.
    std::stable_partition(entries.begin(), entries.end(), std::not_fn(is_state));
    return entries;
  }
  return {};
}

std::vector<Entry> entries_to_write(const EntrySpace& space, const KeyedPrefix& prefix, const Marks& points) {
  EntryPlaces places;
  for (int32_t g = 0; g < std::ssize(space.groups); ++g) {
    const GroupLayout& group = space.groups[g];
    for (int end = group.page_tokens; group.window == 0 && end <= std::ssize(prefix.keys);
         end += group.page_tokens)
      places.emplace(end, g);
  }
  for (const int point : points) add_places(space, point, kWindowSlack, places);

  const EntryNames names(space, prefix);
  std::vector<Entry> entries;
  int64_t room = space.folder->safe_bytes();
  for (const auto& [end, group] : places) {
    room -= EntryFolder::file_bytes(space.bytes_of(group));
    if (room < 0) break;  // The rest would push out its own beginning.
    const Entry entry = names.entry(group, end);
    if (!space.folder->set_date(entry.name, entry.date)) entries.push_back(entry);
  }
  // Slots are few, so snapshots go first, while they are still there.
  std::stable_partition(entries.begin(), entries.end(), is_state);
  return entries;
}

}  // namespace ingot
