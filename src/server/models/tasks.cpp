#include "server/models/tasks.hpp"

#include <utility>

namespace ingot::server {
namespace {

class HoldingTask final : public HttpTask {
 public:
  HoldingTask(std::shared_ptr<const void> held, std::shared_ptr<HttpTask> task)
      : held_(std::move(held)), task_(std::move(task)) {}

  bool streams() const override { return task_->streams(); }
  void on_ready(const std::function<void()>& wake) override { task_->on_ready(wake); }
  bool advance(std::string& body) override { return task_->advance(body); }
  void interrupt() override { task_->interrupt(); }
  HttpResponse result() override { return holding(held_, task_->result()); }
  bool is_slow() const override { return task_->is_slow(); }
  void keep_alive() override { task_->keep_alive(); }
  std::string reason() const override { return task_->reason(); }

 private:
  std::shared_ptr<const void> held_;  // First, so that it is destroyed last.
  std::shared_ptr<HttpTask> task_;
};

class WaitingTask final : public HttpTask {
 public:
  WaitingTask(std::shared_ptr<ModelPool::Ticket> ticket, bool is_slow, std::function<HttpResponse()> serve,
              HttpResponse interrupted)
      : ticket_(std::move(ticket)),
        is_slow_(is_slow),
        serve_(std::move(serve)),
        interrupted_(std::move(interrupted)) {}

  ~WaitingTask() override { ticket_->on_settled(nullptr); }

  bool streams() const override { return false; }
  void on_ready(const std::function<void()>& wake) override { ticket_->on_settled(wake); }
  bool advance(std::string& /*body*/) override { return is_interrupted_ || ticket_->is_settled(); }
  void interrupt() override { is_interrupted_ = true; }
  HttpResponse result() override { return is_interrupted_ ? interrupted_ : serve_(); }
  bool is_slow() const override { return is_slow_; }

 private:
  std::shared_ptr<ModelPool::Ticket> ticket_;
  bool is_slow_;
  std::function<HttpResponse()> serve_;
  HttpResponse interrupted_;
  bool is_interrupted_ = false;
};

}  // namespace

HttpResponse holding(std::shared_ptr<const void> held, HttpResponse response) {
  if (response.task) response.task = std::make_shared<HoldingTask>(std::move(held), std::move(response.task));
  return response;
}

HttpResponse once_settled(std::shared_ptr<ModelPool::Ticket> ticket, bool is_slow,
                          std::function<HttpResponse()> serve, HttpResponse interrupted) {
  return {.task = std::make_shared<WaitingTask>(std::move(ticket), is_slow, std::move(serve),
                                                std::move(interrupted))};
}

}  // namespace ingot::server
