#include "cli/batch/runner.hpp"

#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "cli/interrupt.hpp"
#include "cli/progress_bar.hpp"
#include "server/routes.hpp"

namespace ingot::cli {
namespace {

/// Once this much waits for an earlier result, no more requests start.
constexpr size_t most_unwritten_bytes = size_t{64} << 20;

/// Takes the place of the server's transport.
class BatchRunner {
 public:
  BatchRunner(const Model& model, const server::ListedModel& listed, const BatchInput& input,
              BatchOutput& output)
      : model_(model),
        input_(input),
        output_(output),
        routes_(std::make_unique<server::ModelPool>(server::ServedModel{model, listed.name}, listed), {}, {},
                std::chrono::hours(1), /*store_bytes=*/0),
        most_jobs_(2 * model.stats().max_running),  // So that a slot never waits for this thread.
        reader_(input, output.size()) {}

  void run() {
    const Interrupt interrupt;
    ProgressBar bar;
    while (output_.size() < input_.size()) {
      interrupt.check();
      bar.show("", std::ssize(output_) + std::ssize(unwritten_), std::ssize(input_), "requests");
      if (reader_.index() < input_.size() && jobs_.size() < most_jobs_ &&
          unwritten_bytes_ < most_unwritten_bytes) {
        start_next();
      } else {
        wait();
        jobs_.remove_if([&](Job& job) { return advance(job); });
      }
    }
  }

 private:
  struct Job {
    size_t index;
    BatchRequest request;
    server::HttpResponse response;
  };

  void start_next() {
    Job job{reader_.index(), reader_.next(), server::HttpResponse()};
    if (job.request.fault.empty()) {
      const server::HttpRequest http{
          .method = "POST", .path = job.request.url, .body = std::exchange(job.request.body, {})};
      std::optional<server::HttpResponse> refusal = routes_.screen(http);
      job.response = refusal ? std::move(*refusal) : routes_.handle(http);
    }
    if (!take_response(job)) jobs_.push_back(std::move(job));
  }

  /// Returns whether the job is over.
  bool advance(Job& job) {
    std::string unused;
    if (!job.response.task->advance(unused)) return false;
    job.response = job.response.task->result();
    return take_response(job);
  }

  /// Likewise.
  bool take_response(Job& job) {
    if (job.response.task) {
      job.response.task->on_ready([this] { wake(); });
      return false;
    }
    // That is no fault of the line's, so a later run is to try it again.
    if (job.response.status >= 500 && !model_.stats().failure.empty())
      fail(ErrorCode::device, "the model failed: {}", model_.stats().failure);
    const auto added =
        unwritten_.emplace(job.index, make_result(input_, job.index, job.request, job.response));
    unwritten_bytes_ += added.first->second.line.size();
    while (const auto next = unwritten_.extract(output_.size())) {
      output_.append(next.mapped());
      unwritten_bytes_ -= next.mapped().line.size();
    }
    return true;
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_one();
  }

  /// A signal cannot wake it, so it does not wait for long.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return woken_; });
    woken_ = false;
  }

  const Model& model_;
  const BatchInput& input_;
  BatchOutput& output_;
  server::Routes routes_;
  size_t most_jobs_;
  BatchReader reader_;
  std::map<size_t, BatchResult> unwritten_;  // By index.
  size_t unwritten_bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  std::list<Job> jobs_;  // Last, as their tasks call `wake` until they are destroyed.
};

}  // namespace

void run_requests(const Model& model, const server::ListedModel& listed, const BatchInput& input,
                  BatchOutput& output) {
  BatchRunner(model, listed, input, output).run();
}

}  // namespace ingot::cli
