#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "server/completion.hpp"
#include "server/models/listed_model.hpp"
#include "server/models/room.hpp"
#include "server/ready_signal.hpp"

namespace ingot::server {

/// The server's models. It loads each when it is first asked for, and unloads others to make room. Any thread
/// may call it, and no call waits for a load.
class ModelPool {
  struct Entry;

 public:
  struct Source {
    ListedModel listed;
    std::function<ServedModel(int64_t budget_bytes, const CancelToken&)> load;
  };

  /// What a name stands for.
  struct Choice {
    size_t index = 0;
    std::string adapter;  // Empty for the model itself.
  };

  /// A request's place in the queue for a model. Once admitted, it keeps that model loaded.
  class Ticket {
   public:
    Ticket(ModelPool& pool, Entry& entry);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    /// Whether it was admitted, or the load failed.
    bool is_settled() const { return settled_.is_raised(); }
    /// `wake` runs now, and on any thread when it is settled.
    void on_settled(std::function<void()> wake) { settled_.listen(std::move(wake)); }
    /// Only once it is settled. Throws if the load failed.
    const ServedModel& served() const;
    Latencies& latencies() const;

   private:
    friend class ModelPool;

    ModelPool& pool_;
    Entry& entry_;
    bool is_admitted_ = false;
    std::optional<ApiError> error_;
    ReadySignal settled_;
  };

  /// One model, which stays loaded.
  explicit ModelPool(ServedModel served, ListedModel listed = {});
  ModelPool(std::vector<Source> sources, int64_t budget_bytes);
  ModelPool(const ModelPool&) = delete;
  ModelPool& operator=(const ModelPool&) = delete;
  /// No ticket may be left.
  ~ModelPool();

  /// Whether there is only one model, with no adapters.
  bool has_one_name() const { return entries_.size() == 1 && entries_[0].source.listed.adapters.empty(); }
  /// If there is only one name, any finds it, and an empty one finds the only model. Otherwise an unknown
  /// name throws a 404 with the list.
  Choice find(std::string_view name) const;
  std::shared_ptr<Ticket> ask_for(size_t index);
  /// Each model, followed by its adapters.
  std::vector<ListedModel> list() const;
  ListedModel describe(const Choice& choice) const;
  std::vector<ModelFigures> figures() const;
  /// Empty unless all the loaded models have failed.
  std::string failure() const;

 private:
  struct Entry {
    Source source;
    Tenant tenant;
    std::optional<ServedModel> served;
    Latencies latencies;
    int users = 0;
    std::vector<Ticket*> waiting;
    bool is_leaving = false;  // It admits no one, so that it falls idle.
    std::future<void> loading;

    void leave(bool comes_back) {
      is_leaving = true;
      tenant.comes_back = comes_back;
    }
  };

  // All of these hold the mutex, but for the time of a load or an unload.
  static ListedModel listing(const Entry& entry, const std::string& adapter);
  void manage();
  bool unload_one(std::unique_lock<std::mutex>& lock);
  void start_loads();
  void load(Entry& entry, int64_t budget_bytes);
  void admit_waiting(Entry& entry);
  void enqueue(Entry& entry);

  int64_t budget_bytes_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  std::deque<Entry*> queue_;  // Those that are to load, in order.
  uint64_t uses_ = 0;
  CancelToken stop_;
  std::thread manager_;  // None for a model that stays.
};

}  // namespace ingot::server
