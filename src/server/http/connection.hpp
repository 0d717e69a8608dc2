// Part of http.cpp. Beast and Asio take long to compile, so one translation unit holds all use of them.
#pragma once

// clang-format off
#include <utility>  // Asio 1.74 uses std::exchange without including it.
// clang-format on

#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <unordered_set>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/thread_priority.hpp"
#include "server/http/http.hpp"
#include "server/http/log.hpp"

namespace ingot::server {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Clock = std::chrono::steady_clock;
using SystemError = boost::system::error_code;

constexpr size_t max_head_bytes = size_t{32} << 10;
constexpr size_t max_body_bytes = size_t{32} << 20;
/// Reading a body takes many times its size in small blocks, so from this size they go back to the system.
constexpr size_t large_body_bytes = size_t{1} << 20;
constexpr int max_lingering_refusals = 64;
constexpr std::chrono::seconds keep_alive_interval{5};

class Connection;

/// What connections share. Other threads than the I/O thread use only `held` and `io`.
struct Transport {
  HttpOptions options;
  HeldBytes::Total held;
  HttpHandler* handler = nullptr;
  int admitted = 0;  // Of `connections`. The others are being refused.
  bool stopping = false;
  asio::io_context io{1};
  std::unordered_set<std::shared_ptr<Connection>> connections;
  // Three pools, so that ordinary requests queue neither behind the tokenizing of books nor behind images and
  // schemas.
  asio::thread_pool small_work{2};
  asio::thread_pool large_work{2};
  asio::thread_pool slow_work{4};
};

/// One client. A read is pending even while a request is served: that is how its leaving is seen at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Transport& transport, asio::ip::tcp::socket socket)
      : transport_(transport), socket_(std::move(socket)) {}

  void start() {
    admitted_ = transport_.admitted < transport_.options.max_connections;
    if (admitted_) ++transport_.admitted;
    attempt([this] {
      SystemError ignored;
      socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
      socket_.set_option(asio::socket_base::keep_alive(true), ignored);
      await_request();
      if (admitted_) return;
      refuse(503,
             fmt::format("the server is at its limit of {} connections", transport_.options.max_connections));
    });
  }

  bool is_idle() const { return state_ == State::lingering || (state_ == State::receiving && !begun_); }

  void tick(Clock::time_point now) {
    attempt([&] {
      if (task_ && task_->streams() && !writing_ && now >= written_ + keep_alive_interval) {
        task_->keep_alive();
        advance();
      } else if (now < deadline_) {
        if (woken_) wake();  // In case there was no memory to post it.
      } else if (state_ == State::receiving && begun_ && !writing_) {
        refuse(408,
               fmt::format("the request stalled for the limit of {} s", transport_.options.timeout_seconds));
      } else {
        close();
      }
    });
  }

  /// Ends a running task with an error for its client.
  void interrupt() {
    if (state_ == State::serving) request_.cancel.cancel();  // Which stops work that has no task yet.
    if (!task_) return;
    attempt([this] {
      task_->interrupt();
      advance();
    });
  }

  /// `status` is recorded for a request that is being served.
  void close(int status = 499) {
    if (closed_.exchange(true)) return;
    const auto self = shared_from_this();
    transport_.connections.erase(self);
    if (admitted_) --transport_.admitted;
    request_.cancel.cancel();
    task_.reset();
    SystemError ignored;
    socket_.close(ignored);
    if (state_ == State::serving) record(status);
  }

 private:
  enum class State { receiving, serving, lingering };

  /// The failure of `step` ends this connection alone. The caller keeps the connection alive.
  template <class Step>
  void attempt(const Step& step) {
    try {
      if (!closed_) step();
    } catch (const std::exception& error) {
      log_warning(error.what());
      close(500);
    }
  }

  /// Makes a completion handler that attempts `step`.
  template <class Step>
  auto guarded(Step step) {
    return [self = shared_from_this(), step = std::move(step)](SystemError error, size_t bytes) {
      self->attempt([&] { step(error, bytes); });
    };
  }

  void extend_deadline() {
    deadline_ = Clock::now() + std::chrono::seconds(transport_.options.timeout_seconds);
  }

  void await_request() {
    state_ = State::receiving;
    begun_ = complete_ = keep_alive_ = false;
    request_ = {.held = HeldBytes(transport_.held)};
    lasting_headers_.clear();
    reason_.clear();
    head_bytes_ = 0;
    started_ = Clock::now();
    parser_.emplace();
    parser_->header_limit(max_head_bytes);
    parser_->body_limit(max_body_bytes);
    extend_deadline();
    parse();
    read();
  }

  void read() {
    // The input fills only if a client sends further requests while one is served.
    if (reading_ || closed_ || input_.size() > 2 * max_head_bytes) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(block_), guarded([this](SystemError error, size_t bytes) {
                              reading_ = false;
                              if (error) return close();
                              if (state_ != State::lingering) input_.append(block_.data(), bytes);
                              parse();
                              read();
                            }));
  }

  void parse() {
    size_t consumed = 0;
    while (state_ == State::receiving && consumed < input_.size()) {
      if (!std::exchange(begun_, true)) {
        started_ = Clock::now();
        extend_deadline();
      }
      const bool had_head = parser_->is_header_done();
      SystemError error;
      size_t used = 0;
      try {
        used = parser_->put(asio::buffer(input_) + consumed, error);
      } catch (const std::bad_alloc&) {  // A body's room is taken at once, so there may be some to say so.
        return refuse_for_memory();
      }
      consumed += used;
      // The parser's own limit starts afresh whenever a piece ends with a line.
      if (!had_head && (head_bytes_ += used) > max_head_bytes) error = http::error::header_limit;
      if (error == http::error::need_more && input_.size() - consumed <= max_head_bytes) break;
      if (error) {
        refuse_malformed(error);
      } else if (had_head) {
        hold_body(used);
      } else if (parser_->is_header_done()) {
        receive_head();
      }
      if (state_ == State::receiving && parser_->is_done()) dispatch();
    }
    input_.erase(0, consumed);
  }

  void refuse_malformed(const SystemError& error) {
    copy_head();  // What there is of it tells the handler how to word the refusal.
    if (error == http::error::body_limit) {
      refuse(413, fmt::format("the request body passes the limit of {}", format_bytes(max_body_bytes)));
    } else if (error == http::error::header_limit || error == http::error::need_more) {
      refuse(431, fmt::format("the request headers pass the limit of {}", format_bytes(max_head_bytes)));
    } else {
      refuse(400, "malformed HTTP request: " + error.message());
    }
  }

  void copy_head() {
    const auto& message = parser_->get();
    const auto copy = [](boost::beast::string_view text) { return std::string(text.data(), text.size()); };
    request_.method = copy(message.method_string());
    const size_t mark = message.target().find('?');
    request_.path = copy(message.target().substr(0, mark));
    request_.query = mark == std::string::npos ? std::string() : copy(message.target().substr(mark + 1));
    for (const auto& field : message)
      request_.headers[lower_case(copy(field.name_string()))] = copy(field.value());
  }

  void receive_head() {
    copy_head();
    const auto& message = parser_->get();
    can_chunk_ = message.version() >= 11;
    if (auto response = transport_.handler->screen(request_)) {
      keep_alive_ = parser_->is_done() && parser_->keep_alive();
      respond(std::move(*response));
    } else if (can_chunk_ && !parser_->is_done() &&
               boost::beast::iequals(message[http::field::expect], "100-continue")) {
      send("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void hold_body(size_t bytes) {
    constexpr std::chrono::microseconds time_per_byte{60};  // A long body may take its time, at 16 kB/s.
    deadline_ = std::min(deadline_ + static_cast<int64_t>(bytes) * time_per_byte,
                         Clock::now() + std::chrono::seconds(transport_.options.timeout_seconds));
    request_.held.add(bytes);
    if (request_.held.is_too_much())
      refuse(503, std::exchange(request_.held, {}).excess(), HeldBytes::excess_code);
  }

  void dispatch() {
    keep_alive_ = parser_->keep_alive();
    HttpRequest request = request_;
    request.body = std::move(parser_->get().body());
    body_bytes_ = request.body.size();
    if (request.body.empty()) return respond(transport_.handler->handle(request));
    state_ = State::serving;
    deadline_ = Clock::time_point::max();
    auto& pool = body_bytes_ < HeldBytes::large ? transport_.small_work : transport_.large_work;
    offload(pool, [handler = transport_.handler, request = std::move(request)] {
      return handler->handle(request);
    });
  }

  void offload(asio::thread_pool& pool, std::function<HttpResponse()> work) {
    asio::post(pool,
               [this, self = shared_from_this(), work = std::move(work), bytes = body_bytes_]() mutable {
                 try {
                   if (!closed_) result_ = work();
                 } catch (const std::bad_alloc&) {  // This thread could not even word the error.
                   lacked_memory_ = true;
                 } catch (const std::exception& error) {
                   log_warning(error.what());
                 }
                 work = nullptr;
                 has_worked_ = true;
                 post_wake();
                 if (bytes >= large_body_bytes) give_back_memory();
               });
  }

  void refuse(int status, const std::string& message, const char* code = "") {
    keep_alive_ = false;
    respond(transport_.handler->refuse(request_, status, message, code));
  }

  void refuse_for_memory() { refuse(503, "the system ran out of memory", "out_of_memory"); }

  void respond(HttpResponse response) {
    state_ = State::serving;
    parser_.reset();
    status_ = response.status;
    reason_ = std::move(response.reason);
    lasting_headers_.merge(response.lasting_headers);
    task_ = std::move(response.task);
    request_.held.add(response.body.size());
    complete_ = !task_;
    if (complete_ || task_->streams()) {
      std::string head = make_head(response);
      if (request_.method == "HEAD") response.body.clear();
      // A small body goes in one packet with its head, and a large one is not copied.
      if (response.body.size() < HeldBytes::large) head += std::exchange(response.body, {});
      send(std::move(head));
      if (!response.body.empty()) send(std::move(response.body));
    }
    if (task_) task_->on_ready([this] { post_wake(); });
  }

  std::string make_head(HttpResponse& response) {
    HttpHeaders& headers = response.headers;
    headers.merge(lasting_headers_);
    transport_.handler->add_headers(request_, headers);
    if (transport_.stopping || (task_ && !can_chunk_)) keep_alive_ = false;
    headers["Connection"] = keep_alive_ ? "keep-alive" : "close";
    if (task_ && can_chunk_) headers["Transfer-Encoding"] = "chunked";
    if (!task_ && status_ != 204 && status_ != 304)
      headers["Content-Length"] = std::to_string(response.body.size());
    const auto reason = http::obsolete_reason(http::int_to_status(status_));
    std::string head =
        fmt::format("HTTP/1.1 {} {}\r\n", status_, std::string_view(reason.data(), reason.size()));
    for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
    return head + "\r\n";
  }

  /// For any thread. It must not hold the connection: the engine's thread could then be the one to destroy
  /// it.
  void post_wake() noexcept {
    if (woken_.exchange(true)) return;
    try {
      asio::post(transport_.io, [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->attempt([&] { self->wake(); });
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next tick sees `woken_`
    }
  }

  void wake() {
    woken_ = false;
    if (!has_worked_.exchange(false)) return advance();
    if (std::exchange(lacked_memory_, false)) return refuse_for_memory();
    if (!result_) return refuse(500, "the server failed while answering");
    respond(*std::exchange(result_, std::nullopt));
  }

  /// Takes output from the task only as fast as the client reads it.
  void advance() {
    if (!task_ || writing_) return;
    std::string bytes;
    const bool over = task_->advance(bytes);
    if (!task_->streams()) {
      if (!over) return;
      auto& pool = task_->is_slow() ? transport_.slow_work : transport_.small_work;
      return offload(pool, [task = std::move(task_)] {
        if (task->is_slow()) lower_thread_priority();
        return task->result();
      });
    }
    if (can_chunk_ && !bytes.empty()) bytes = fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
    if (over) {
      reason_ = task_->reason();
      task_.reset();
      complete_ = true;
      if (can_chunk_) bytes += "0\r\n\r\n";
    }
    if (over || !bytes.empty()) send(std::move(bytes));
  }

  void send(std::string bytes) {
    if (writing_) {
      queued_ = std::move(queued_) + std::move(bytes);
      return;
    }
    output_ = std::move(bytes);
    write_from(0);
  }

  void write_from(size_t offset) {
    writing_ = true;
    written_ = Clock::now();
    extend_deadline();
    socket_.async_write_some(asio::buffer(output_) + offset,
                             guarded([this, offset](SystemError error, size_t bytes) {
                               if (error) return close();
                               if (offset + bytes < output_.size()) return write_from(offset + bytes);
                               writing_ = false;
                               std::string().swap(output_);
                               after_write();
                             }));
  }

  void after_write() {
    if (!queued_.empty()) return send(std::exchange(queued_, {}));
    if (state_ != State::serving) return;
    deadline_ = Clock::time_point::max();
    if (!complete_) return advance();
    state_ = State::lingering;
    record(status_);
    if (keep_alive_ && !transport_.stopping) return await_request();
    request_ = {};
    if (!admitted_ && std::ssize(transport_.connections) - transport_.admitted > max_lingering_refusals)
      return close();
    // Closing a socket with unread input resets it, which can destroy the response. Let the client close.
    deadline_ = Clock::now() + std::chrono::seconds(5);
    input_.clear();
    SystemError ignored;
    socket_.shutdown(asio::socket_base::shutdown_send, ignored);
    read();
  }

  void record(int status) {
    transport_.handler->record(request_, status,
                               std::chrono::duration<double>(Clock::now() - started_).count(), reason_);
  }

  Transport& transport_;
  asio::ip::tcp::socket socket_;
  State state_ = State::receiving;
  Clock::time_point started_;
  Clock::time_point deadline_;
  Clock::time_point written_;
  bool admitted_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> has_worked_ = false;  // Hands `result_` from a worker to the I/O thread.
  std::optional<HttpResponse> result_;    // Empty if the work threw.
  bool lacked_memory_ = false;            // Whether that is why.

  std::array<char, 16384> block_{};
  std::string input_;  // Read, but not yet parsed.
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;  // Without its body.
  size_t head_bytes_ = 0;
  size_t body_bytes_ = 0;
  bool reading_ = false;
  bool begun_ = false;  // Part of a request has arrived.
  bool keep_alive_ = false;
  bool can_chunk_ = true;

  std::string output_;  // Being written.
  std::string queued_;  // What was ready while a head or "100 Continue" was being written.
  int status_ = 0;
  HttpHeaders lasting_headers_;
  std::string reason_;
  bool writing_ = false;
  bool complete_ = false;  // All of the response has been handed to `send`.
  std::shared_ptr<HttpTask> task_;
};

}  // namespace ingot::server
