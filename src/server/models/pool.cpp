#include "server/models/pool.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "server/http/log.hpp"

namespace ingot::server {
namespace {

using Status = ListedModel::Status;

bool has_failed(const std::optional<ServedModel>& served) {
  return served && !served->model.stats().failure.empty();
}

}  // namespace

ModelPool::Ticket::Ticket(ModelPool& pool, Entry& entry) : pool_(pool), entry_(entry) {}

ModelPool::Ticket::~Ticket() {
  const std::lock_guard lock(pool_.mutex_);
  std::erase(entry_.waiting, this);
  if (is_admitted_) --entry_.users;
  if (!pool_.queue_.empty() || entry_.is_leaving) pool_.changed_.notify_one();
}

const ServedModel& ModelPool::Ticket::served() const {
  if (error_) throw Refusal(*error_);
  return entry_.served.value();
}

Latencies& ModelPool::Ticket::latencies() const {
  return entry_.latencies;
}

ModelPool::ModelPool(ServedModel served, ListedModel listed) {
  Entry& entry = entries_.emplace_back();
  listed.name = served.name;
  listed.status = Status::loaded;
  listed.inspection.context_tokens = served.model.context_tokens();
  entry.source.listed = std::move(listed);
  entry.served = std::move(served);
}

ModelPool::ModelPool(std::vector<Source> sources, int64_t budget_bytes) : budget_bytes_(budget_bytes) {
  for (Source& source : sources) {
    Entry& entry = entries_.emplace_back();
    const Inspection& inspection = source.listed.inspection;
    entry.tenant = {std::min(inspection.needed_bytes, budget_bytes), inspection.task == Task::generate};
    entry.source = std::move(source);
  }
  manager_ = std::thread([this] { manage(); });
}

ModelPool::~ModelPool() {
  {
    const std::lock_guard lock(mutex_);
    stop_.cancel();
  }
  changed_.notify_one();
  if (manager_.joinable()) manager_.join();
  for (const Entry& entry : entries_) {
    if (entry.loading.valid()) entry.loading.wait();
  }
}

ModelPool::Choice ModelPool::find(std::string_view name) const {
  if (has_one_name() || (entries_.size() == 1 && name.empty())) return {};
  std::vector<std::string_view> names;
  std::vector<size_t> indices;
  for (size_t index = 0; index < entries_.size(); ++index) {
    const ListedModel& listed = entries_[index].source.listed;
    names.emplace_back(listed.name);
    names.insert(names.end(), listed.adapters.begin(), listed.adapters.end());
    indices.resize(names.size(), index);
  }
  auto found = std::ranges::find(names, name);
  // Ollama's clients add this to a name that has no tag.
  if (constexpr std::string_view tag = ":latest"; found == names.end() && name.ends_with(tag))
    found = std::ranges::find(names, name.substr(0, name.size() - tag.size()));
  if (found != names.end()) {
    const size_t index = indices[found - names.begin()];
    return {index, std::string(*found == entries_[index].source.listed.name ? "" : *found)};
  }
  const std::string list = fmt::to_string(fmt::join(names, ", "));
  if (name.empty())
    throw Refusal({400, "'model' must name one of " + list, "missing_required_parameter", "model"});
  throw Refusal(
      {404, fmt::format("model '{:.200}' not found; there are {}", name, list), "model_not_found", "model"});
}

std::shared_ptr<ModelPool::Ticket> ModelPool::ask_for(size_t index) {
  Entry& entry = entries_.at(index);
  auto ticket = std::make_shared<Ticket>(*this, entry);
  const std::lock_guard lock(mutex_);
  entry.waiting.push_back(ticket.get());
  if (manager_.joinable() && has_failed(entry.served)) entry.is_leaving = true;
  if (entry.served && !entry.is_leaving) {
    admit_waiting(entry);
  } else {
    if (entry.source.listed.status == Status::unloaded) enqueue(entry);
    changed_.notify_one();
  }
  return ticket;
}

std::vector<ListedModel> ModelPool::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<ListedModel> models;
  for (const Entry& entry : entries_) {
    models.push_back(listing(entry, ""));
    for (const std::string& adapter : entry.source.listed.adapters) models.push_back(listing(entry, adapter));
  }
  return models;
}

ListedModel ModelPool::describe(const Choice& choice) const {
  const std::lock_guard lock(mutex_);
  return listing(entries_.at(choice.index), choice.adapter);
}

ListedModel ModelPool::listing(const Entry& entry, const std::string& adapter) {
  ListedModel listed = entry.source.listed;
  if (!entry.served && !entry.waiting.empty()) listed.status = Status::loading;
  if (adapter.empty()) return listed;
  listed.base = std::exchange(listed.name, adapter);
  listed.adapters.clear();
  listed.inspection.adapters.clear();
  return listed;
}

std::vector<ModelFigures> ModelPool::figures() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelFigures> all;
  for (const Entry& entry : entries_) {
    ModelStats stats = entry.served ? entry.served->model.stats() : ModelStats();
    stats.waiting += static_cast<int>(entry.waiting.size());
    all.push_back({entry.source.listed.name, entry.served.has_value(), stats, &entry.latencies});
  }
  return all;
}

std::string ModelPool::failure() const {
  const std::lock_guard lock(mutex_);
  std::string failure;
  for (const Entry& entry : entries_) {
    if (!entry.served) continue;
    failure = entry.served->model.stats().failure;
    if (failure.empty()) break;
  }
  return failure;
}

void ModelPool::admit_waiting(Entry& entry) {
  for (Ticket* ticket : entry.waiting) {
    ticket->is_admitted_ = true;
    ++entry.users;
    entry.tenant.last_use = ++uses_;
    ticket->settled_.raise();
  }
  entry.waiting.clear();
}

void ModelPool::enqueue(Entry& entry) {
  if (std::ranges::count(queue_, &entry) == 0) queue_.push_back(&entry);
}

void ModelPool::manage() {
  std::unique_lock lock(mutex_);
  while (!stop_.cancelled()) {
    try {
      start_loads();
      if (!unload_one(lock)) changed_.wait(lock);
    } catch (const std::exception&) {  // The system is out of memory or threads, and may not stay so.
      changed_.wait_for(lock, std::chrono::seconds(1));
    }
  }
}

/// Loads start in the order in which they were asked for, so none waits for ever.
void ModelPool::start_loads() {
  for (Entry& entry : entries_) {
    entry.is_leaving = has_failed(entry.served) && !entry.waiting.empty();
    if (entry.served) entry.tenant.comes_back = false;
  }
  for (; !queue_.empty(); queue_.pop_front()) {
    Entry& next = *queue_.front();
    std::vector<Tenant> tenants;
    size_t newcomer = 0;
    for (const Entry& entry : entries_) {
      if (&entry == &next) newcomer = tenants.size();
      tenants.emplace_back(entry.tenant).is_in_use = entry.users > 0 || !entry.served;
    }
    const Room room = make_room(tenants, newcomer, budget_bytes_);
    const bool is_wanted = !next.waiting.empty() || (next.tenant.comes_back && room.is_free());
    if (is_wanted && !room.is_free()) {
      for (const size_t index : room.leaving) entries_[index].leave(/*comes_back=*/false);
      for (const size_t index : room.shrinking) entries_[index].leave(/*comes_back=*/true);
      break;
    }
    next.tenant.comes_back = false;
    if (!is_wanted) continue;
    next.loading = std::async(std::launch::async, [this, &next, bytes = room.bytes] { load(next, bytes); });
    next.tenant.held_bytes = room.bytes;
    next.source.listed.status = Status::loading;
  }
  for (Entry& entry : entries_) {
    if (entry.served && !entry.is_leaving) admit_waiting(entry);
  }
}

bool ModelPool::unload_one(std::unique_lock<std::mutex>& lock) {
  const auto found = std::ranges::find_if(
      entries_, [](const Entry& entry) { return entry.served && entry.is_leaving && entry.users == 0; });
  if (found == entries_.end()) return false;
  Entry& entry = *found;
  log_info(fmt::format("unloading {}{}", entry.source.listed.name,
                       entry.tenant.comes_back ? ", to shrink its cache" : ""));
  if (entry.tenant.comes_back || !entry.waiting.empty()) enqueue(entry);
  std::optional<ServedModel> leaving = std::exchange(entry.served, std::nullopt);
  entry.source.listed.status = Status::unloaded;
  lock.unlock();
  leaving.reset();
  lock.lock();
  entry.tenant.held_bytes = 0;
  return true;
}

void ModelPool::load(Entry& entry, int64_t budget_bytes) {
  std::optional<ServedModel> served;
  ApiError error{503, "", "model_load_failed"};
  try {
    served = entry.source.load(budget_bytes, stop_);
  } catch (const std::exception& exception) {
    try {
      error.message = fmt::format("cannot load {}: {}", entry.source.listed.name, exception.what());
      if (!stop_.cancelled()) log_warning(error.message);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the code still says what happened
    }
  }
  const std::lock_guard lock(mutex_);
  changed_.notify_one();
  ListedModel& listed = entry.source.listed;
  listed.status = served ? Status::loaded : Status::unloaded;
  entry.tenant.held_bytes = served ? served->model.memory_bytes() : 0;
  if (served) {
    listed.inspection.context_tokens = served->model.context_tokens();
    entry.served = std::move(served);
    return admit_waiting(entry);
  }
  for (Ticket* ticket : std::exchange(entry.waiting, {})) {
    ticket->error_ = error;
    ticket->settled_.raise();
  }
}

}  // namespace ingot::server
