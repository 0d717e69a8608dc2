// Which entries of the folder stand for a prefix. The two functions wait for the disk.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "plan/device.hpp"
#include "runtime/cache/group_cache.hpp"
#include "runtime/cache/state_cache.hpp"
#include "runtime/disk/entry_folder.hpp"

namespace ingot {

/// Where one model keeps its entries, and what they hold.
struct EntrySpace {
  std::shared_ptr<const EntryFolder> folder;
  Sha256 identity{};  // of all but the prefix that decides their bytes
  std::vector<GroupLayout> groups;
  StateLayout states;

  int64_t bytes_of(int group) const {
    return group == kStateGroup ? states.slot_bytes : groups[group].page_bytes;
  }
};

/// The first rows of a sequence.
struct KeyedPrefix {
  CacheScope scope{};
  std::vector<RowKey> keys;
  std::map<RowKey, ImageKeys::Digest> images;  // since their keys mean nothing to another process
};

/// The page of a group whose last row is that before `end`, whole or not, or the state after `end` rows.
struct Entry {
  int32_t group = 0;  // as in `CacheCell`
  int end = 0;
  Sha256 name{};
  EntryFolder::Date date;
};

/// What to read, in order, so that a sequence whose first `held` rows are in memory resumes as late in
/// `prefix` as it can. Empty if that gains too little.
std::vector<Entry> entries_to_read(const EntrySpace& space, const KeyedPrefix& prefix, int held);

/// What the folder lacks, in order, of the whole pages of `prefix` and of all that resuming at `points`
/// takes.
std::vector<Entry> entries_to_write(const EntrySpace& space, const KeyedPrefix& prefix, const Marks& points);

}  // namespace ingot
