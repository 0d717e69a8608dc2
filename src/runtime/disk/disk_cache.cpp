#include "runtime/disk/disk_cache.hpp"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

#include "base/current_error.hpp"
#include "base/fail.hpp"

namespace ingot {
namespace {

/// The host's memory for entries on their way. One more entry may pass either bound.
constexpr int64_t kMostReadingBytes = 64 << 20;
constexpr int64_t kMostUnwrittenBytes = 128 << 20;
constexpr size_t kMostWaitingSaves = 256;

/// Gives `work` to `tasks`. If it throws, its result is an empty one.
template <class Work>
auto start_task(DiskTasks& tasks, void (DiskTasks::*add)(DiskTasks::Task), Work work) {
  using Result = decltype(work());
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> result = promise->get_future();
  (tasks.*add)([promise, work = std::move(work)] {
    try {
      promise->set_value(work());
    } catch (const std::exception&) {
      promise->set_value(Result());
    }
  });
  return result;
}

template <class Result>
bool has_come(const std::future<Result>& result) {
  return result.valid() && result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::span<const RowKey> rows_of(const KeyedPrefix& prefix, int end) {
  return std::span(prefix.keys).first(end);
}

}  // namespace

void check_folder_size(const EntryFolder& folder, const std::vector<GroupLayout>& groups,
                       const StateLayout& states) {
  int64_t least = states.slots > 0 ? EntryFolder::file_bytes(states.slot_bytes) : 0;
  for (const GroupLayout& group : groups) least += EntryFolder::file_bytes(group.page_bytes);
  if (least <= folder.safe_bytes()) return;
  fail(ErrorCode::invalid_argument,
       "the size of the prefix cache on disk, {}, is too small: it must be well over the {} that this "
       "model's shortest prefix takes",
       format_bytes(folder.most_bytes()), format_bytes(least));
}

struct DiskCache::Backlog {
  std::atomic<int64_t> bytes = 0;    // copied from the device, and not yet written
  std::atomic<bool> failed = false;  // since the last survey, so the rest of that save is given up
  std::atomic<int64_t> failed_writes = 0;
};

DiskCache::DiskCache(const DiskOptions& options, const std::vector<GroupLayout>& groups,
                     const StateLayout& states, int running)
    : space_(std::make_shared<EntrySpace>(EntrySpace{options.folder, options.identity, groups, states})),
      tasks_(*options.tasks),
      most_restores_(size_t{2} * running),  // A restore goes on after its request is cancelled.
      backlog_(std::make_shared<Backlog>()) {
  tasks_.add_writing([folder = options.folder] { folder->tidy(); });
}

std::shared_ptr<const DiskCache::Restore> DiskCache::restore(KeyedPrefix prefix, int held, bool may_search) {
  std::erase_if(restores_, [](const auto& restore) { return restore->done(); });
  for (const auto& restore : restores_) {
    const KeyedPrefix& other = *restore->prefix_;
    if (other.scope != prefix.scope || common_prefix(other.keys, prefix.keys) < std::ssize(other.keys))
      continue;
    if (!may_search || std::ssize(prefix.keys) - std::ssize(other.keys) < kWorthSharing) return restore;
  }
  if (!may_search || restores_.size() >= most_restores_) return nullptr;
  const auto restore = std::make_shared<Restore>();
  restore->prefix_ = std::make_shared<const KeyedPrefix>(std::move(prefix));
  restore->search_ = start_task(
      tasks_, &DiskTasks::add_reading,
      [space = space_, wanted = restore->prefix_, held] { return entries_to_read(*space, *wanted, held); });
  return restores_.emplace_back(restore);
}

void DiskCache::save(uint64_t owner, KeyedPrefix prefix, Marks points, int new_rows) {
  Save added{owner, std::make_shared<const KeyedPrefix>(std::move(prefix)), std::move(points),
             space_->states.slot_bytes};
  for (const GroupLayout& group : space_->groups)
    added.bytes += group.peak_pages(new_rows, 1) * group.page_bytes;
  // A sequence that was preempted comes back with fewer rows, or with long ones.
  const auto is_outdated = [&](const Save& earlier) {
    return earlier.owner == owner && earlier.prefix->scope == added.prefix->scope &&
           earlier.prefix->keys.size() <= added.prefix->keys.size();
  };
  if (const auto earlier = std::ranges::find_if(saves_, is_outdated); earlier != saves_.end()) {
    added.points.merge(earlier->points);
    *earlier = std::move(added);
  } else {
    saves_.push_back(std::move(added));
  }
  // What later saves would push out of the folder is not worth writing.
  int64_t later_bytes = 0;
  for (size_t i = 1; i < saves_.size(); ++i) later_bytes += saves_[i].bytes;
  while (saves_.size() > kMostWaitingSaves || later_bytes > space_->folder->safe_bytes()) {
    saves_.pop_front();
    later_bytes -= saves_.front().bytes;
  }
}

void DiskCache::poll(Cache& cache) {
  for (const auto& restore : restores_) {
    if (!has_come(restore->search_)) continue;
    for (const Entry& entry : restore->search_.get()) {
      restore->unread_.push_back(entry);
      restore->position_ = std::max(restore->position_, entry.end);
    }
  }
  read_ahead();
  if (save_ && has_come(save_->survey))
    std::ranges::copy(save_->survey.get(), std::back_inserter(save_->unsaved));
  if (save_ && !save_->survey.valid() && (save_->unsaved.empty() || backlog_->failed)) save_.reset();
  if (!save_ && !saves_.empty()) begin_save(cache);
}

bool DiskCache::has_transfer(bool saves) const {
  return (!reads_.empty() && has_come(reads_.front().bytes)) || (saves && can_save());
}

bool DiskCache::due(bool saves) const {
  const auto has_found = [](const auto& restore) { return has_come(restore->search_); };
  if (has_transfer(saves) || std::ranges::any_of(restores_, has_found)) return true;
  if (!save_) return !saves_.empty();
  return save_->survey.valid() ? has_come(save_->survey) : save_->unsaved.empty();
}

Transfer DiskCache::next_transfer(Cache& cache, bool saves) {
  for (poll(cache); has_transfer(saves); poll(cache)) {
    Transfer transfer = has_transfer(/*saves=*/false) ? take_read(cache) : take_save(cache);
    if (transfer) return transfer;
  }
  return nullptr;
}

void DiskCache::drop_restores() {
  for (const auto& restore : restores_) *restore = {};
  restores_.clear();
  reads_.clear();
  reading_bytes_ = 0;
}

void DiskCache::drop_saves() {
  save_.reset();
  saves_.clear();
}

int64_t DiskCache::failed_writes() const {
  return backlog_->failed_writes;
}

/// The restore with the least left goes first, so that a long one holds up no other.
void DiskCache::read_ahead() {
  while (reading_bytes_ < kMostReadingBytes) {
    std::shared_ptr<Restore> next;
    for (const auto& restore : restores_) {
      if (!restore->unread_.empty() && (!next || restore->unread_.size() < next->unread_.size()))
        next = restore;
    }
    if (!next) return;
    const Entry entry = next->unread_.front();
    const auto read = [space = space_, entry] {
      std::vector<std::byte> bytes(space->bytes_of(entry.group));
      if (!space->folder->read(entry.name, bytes)) bytes.clear();
      return bytes;
    };
    reads_.push_back({next, entry, start_task(tasks_, &DiskTasks::add_reading, read)});
    next->unread_.pop_front();
    ++next->reading_;
    reading_bytes_ += space_->bytes_of(entry.group);
  }
}

void DiskCache::begin_save(Cache& cache) {
  Save next = std::move(saves_.front());
  saves_.pop_front();
  const auto lacks_snapshot = [&](int point) {
    return !cache.locate(kStateGroup, next.prefix->scope, rows_of(*next.prefix, point));
  };
  if (space_->states.slots > 0) std::erase_if(next.points, lacks_snapshot);
  const auto survey = [space = space_, backlog = backlog_, prefix = next.prefix, points = next.points] {
    backlog->failed = false;
    return entries_to_write(*space, *prefix, points);
  };
  next.survey = start_task(tasks_, &DiskTasks::add_writing, survey);
  save_ = std::move(next);
}

bool DiskCache::can_save() const {
  return save_ && !save_->unsaved.empty() && backlog_->bytes < kMostUnwrittenBytes;
}

/// Reading goes on past a damaged entry, so that all such are removed, and written again.
Transfer DiskCache::take_read(Cache& cache) {
  Read read = std::move(reads_.front());
  reads_.pop_front();
  const Entry& entry = read.entry;
  --read.restore->reading_;
  reading_bytes_ -= space_->bytes_of(entry.group);
  read_ahead();
  std::vector<std::byte> bytes = read.bytes.get();
  if (bytes.empty()) return nullptr;
  const KeyedPrefix& prefix = *read.restore->prefix_;
  const std::optional<CacheCell> cell = cache.adopt(entry.group, prefix.scope, rows_of(prefix, entry.end));
  if (!cell) return nullptr;
  return
      [cell = *cell, bytes = std::move(bytes)](Executable& executable) { executable.restore(cell, bytes); };
}

Transfer DiskCache::take_save(Cache& cache) {
  const Entry entry = save_->unsaved.front();
  save_->unsaved.pop_front();
  const KeyedPrefix& prefix = *save_->prefix;
  const std::optional<CacheCell> cell = cache.locate(entry.group, prefix.scope, rows_of(prefix, entry.end));
  if (!cell) return nullptr;
  return [cell = *cell, entry, space = space_, backlog = backlog_, &tasks = tasks_](Executable& executable) {
    const int64_t size = space->bytes_of(entry.group);
    backlog->bytes += size;
    try {
      std::vector<std::byte> bytes(size);
      executable.save(cell, bytes);
      tasks.add_writing([entry, space, backlog, bytes = std::move(bytes)] {
        if (!backlog->failed && !space->folder->write(entry.name, bytes, entry.date)) {
          backlog->failed = true;
          ++backlog->failed_writes;
        }
        backlog->bytes -= std::ssize(bytes);
      });
    } catch (...) {
      backlog->bytes -= size;
      if (current_error().code() != ErrorCode::out_of_memory) throw;  // No request fails for an entry's sake.
    }
  };
}

}  // namespace ingot
