#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/cache/cache.hpp"
#include "runtime/disk/disk_threads.hpp"
#include "runtime/disk/entries.hpp"

namespace ingot {

/// Fewer rows than this are neither looked for on disk nor written. A draft model's round adds fewer.
constexpr int kWorthDisk = 48;

struct DiskOptions {
  std::shared_ptr<const EntryFolder> folder;  // null for no cache on disk
  Sha256 identity{};                          // as in `EntrySpace`
  DiskTasks* tasks = nullptr;                 // A `Worker` brings its own.
};

/// Throws if `folder` can hold no prefix. Without this check, a mistyped size would only empty it.
void check_folder_size(const EntryFolder& folder, const std::vector<GroupLayout>& groups,
                       const StateLayout& states);

/// Copies one cell between the device and the host.
using Transfer = std::function<void(Executable&)>;

/// Moves prefixes between a `Cache` and the disk. It never waits: tasks do that.
///
/// It holds no page and no slot. What it reads enters the cache as idle, where sequences find it as they find
/// any prefix. What it is to write is looked up when its turn comes, and left out if it has been evicted. So
/// the disk may be as slow as it likes, and no rule of the scheduler changes.
class DiskCache {
 public:
  /// A prefix on its way from the disk.
  class Restore {
   public:
    bool done() const { return !search_.valid() && unread_.empty() && reading_ == 0; }
    /// Once it is done: where a sequence should be able to resume, or 0.
    int position() const { return position_; }

   private:
    friend class DiskCache;

    std::shared_ptr<const KeyedPrefix> prefix_;
    std::future<std::vector<Entry>> search_;
    std::deque<Entry> unread_;
    int reading_ = 0;
    int position_ = 0;
  };

  /// `running` is the most sequences that run at once.
  DiskCache(const DiskOptions& options, const std::vector<GroupLayout>& groups, const StateLayout& states,
            int running);

  /// Fetches what the disk has of `prefix` past the `held` rows that are in memory. If a start of it is
  /// already on its way, that may do instead, and must unless it `may_search`. Null if there is nothing to
  /// wait for.
  std::shared_ptr<const Restore> restore(KeyedPrefix prefix, int held, bool may_search);
  /// Has the whole pages of `prefix` written, and all that resuming at `points` takes. It takes the place of
  /// what the same `owner` asked for before. About `new_rows` are not on disk yet.
  void save(uint64_t owner, KeyedPrefix prefix, Marks points, int new_rows);

  /// Takes up the results of tasks, and adds the next ones.
  void poll(Cache& cache);
  /// Whether a transfer is ready, counting those from the device only if it `saves`.
  bool has_transfer(bool saves) const;
  /// Whether there is work for `poll` or `next_transfer`.
  bool due(bool saves) const;
  /// Only with no step in flight. The transfer must run before the next step or transfer.
  Transfer next_transfer(Cache& cache, bool saves);

  /// Whether the device holds something that is to be written.
  bool saving() const { return save_ || !saves_.empty(); }
  void drop_restores();
  void drop_saves();
  int64_t failed_writes() const;

 private:
  struct Read {
    std::shared_ptr<Restore> restore;
    Entry entry;
    std::future<std::vector<std::byte>> bytes;  // empty if the entry is missing or damaged
  };
  struct Save {
    uint64_t owner = 0;
    std::shared_ptr<const KeyedPrefix> prefix;
    Marks points;
    int64_t bytes = 0;  // an estimate
    std::future<std::vector<Entry>> survey;
    std::deque<Entry> unsaved;
  };
  /// What the tasks that write have in common.
  struct Backlog;

  void read_ahead();
  void begin_save(Cache& cache);
  bool can_save() const;
  Transfer take_read(Cache& cache);
  Transfer take_save(Cache& cache);

  std::shared_ptr<const EntrySpace> space_;
  DiskTasks& tasks_;
  size_t most_restores_;
  std::vector<std::shared_ptr<Restore>> restores_;
  std::deque<Read> reads_;
  int64_t reading_bytes_ = 0;
  std::optional<Save> save_;  // One at a time, so that its survey sees all that those before it wrote.
  std::deque<Save> saves_;    // behind it
  std::shared_ptr<Backlog> backlog_;
};

}  // namespace ingot
