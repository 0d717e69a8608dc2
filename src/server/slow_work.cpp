#include "server/slow_work.hpp"

#include <fmt/core.h>

#include <exception>
#include <utility>

#include "server/ready_signal.hpp"

namespace ingot::server {
namespace {

constexpr size_t max_fetching_requests = 32;

/// What a task shares with the thread that fetches for it.
struct Fetch {
  CancelToken cancel;
  std::once_flag ending;
  ReadySignal over;
  std::vector<std::string> files;
  std::exception_ptr error;

  /// The first call counts.
  void end(std::vector<std::string> fetched, std::exception_ptr failure) {
    std::call_once(ending, [&] {
      files = std::move(fetched);
      error = std::move(failure);
      over.raise();
    });
  }
};

class SlowTask : public HttpTask {
 public:
  SlowTask(std::shared_ptr<Fetch> fetch, SlowWork::Work work, SlowWork::Refuse refuse)
      : fetch_(std::move(fetch)), work_(std::move(work)), refuse_(refuse) {}

  ~SlowTask() override {
    fetch_->cancel.cancel();
    fetch_->over.listen(nullptr);
  }

  bool streams() const override { return false; }
  bool is_slow() const override { return true; }
  void interrupt() override { fetch_->end({}, std::make_exception_ptr(Refusal(shutdown_error()))); }
  void on_ready(const std::function<void()>& wake) override { fetch_->over.listen(wake); }
  bool advance(std::string& /*body*/) override { return fetch_->over.is_raised(); }

  HttpResponse result() override {
    try {
      if (fetch_->error) std::rethrow_exception(fetch_->error);
      return work_(std::move(fetch_->files));
    } catch (const std::exception& exception) {
      return refuse_(describe(exception));
    }
  }

 private:
  std::shared_ptr<Fetch> fetch_;
  SlowWork::Work work_;
  SlowWork::Refuse refuse_;
};

}  // namespace

HttpResponse SlowWork::defer(std::vector<std::string> urls, const HeldBytes& held, Work work, Refuse refuse) {
  for (const std::string& url : urls) policy_.check(url);
  const auto fetch = std::make_shared<Fetch>();
  HttpResponse response{.task = std::make_shared<SlowTask>(fetch, std::move(work), refuse)};
  if (urls.empty()) {
    fetch->end({}, nullptr);
    return response;
  }
  const std::lock_guard lock(mutex_);
  fetches_.remove_if([](const auto& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  if (fetches_.size() == max_fetching_requests) {
    throw Refusal(
        {429,
         fmt::format("the server is at its limit of {} requests that fetch images", max_fetching_requests),
         "queue_full"});
  }
  // The list grows first, as dropping a future would wait for its thread.
  std::list<std::future<void>> added(1);
  added.back() = std::async(std::launch::async, [this, weak = std::weak_ptr(fetch), held = held,
                                                 cancel = fetch->cancel, urls = std::move(urls)]() mutable {
    // The future keeps this function until the next fetch, so it must be left holding nothing.
    const HeldBytes share = std::move(held);
    std::vector<std::string> files;
    std::exception_ptr error;
    try {
      files = download_images(std::exchange(urls, {}), policy_, share, cancel);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    if (const auto waiting = weak.lock()) waiting->end(std::move(files), std::move(error));
  });
  fetches_.splice(fetches_.end(), added);
  return response;
}

}  // namespace ingot::server
