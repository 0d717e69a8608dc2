#include "server/http/http.hpp"

#include <sys/resource.h>

#include "server/http/connection.hpp"
#include "server/http/log.hpp"

// After http_connection.hpp, which prepares for Asio.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/signal_set.hpp>

namespace ingot::server {
namespace {

using asio::ip::tcp;

tcp::endpoint resolve(asio::io_context& io, const HttpOptions& options) {
  SystemError error;
  const auto results = tcp::resolver(io).resolve(options.host, std::to_string(options.port),
                                                 tcp::resolver::numeric_service, error);
  if (error || options.host.empty())
    fail(ErrorCode::invalid_argument, "'{}' is not an address or a known host", options.host);
  for (const auto& result : results) {
    if (result.endpoint().address().is_v4()) return result.endpoint();
  }
  return results.begin()->endpoint();
}

/// Raises the soft limit on open files, which is often 1,024, and returns how many connections it has room
/// for.
int make_room_for(int connections) {
  constexpr rlim_t spare_files = 256;  // For clients that are being refused, image fetches and devices.
  const rlim_t wanted = connections + spare_files;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return connections;
  const rlimit raised{.rlim_cur = std::min(wanted, limit.rlim_max), .rlim_max = limit.rlim_max};
  const rlim_t files = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
  const auto room = static_cast<int>(files - std::min(spare_files, files / 2));
  if (room >= connections) return connections;
  log_warning(fmt::format("the limit of {} open files leaves room for {} connections", files, room));
  return room;
}

/// Tells whether a handler is still to run, even if an exception made Asio drop it. The handler keeps a
/// ticket.
class Pending {
 public:
  explicit operator bool() const { return !ticket_.expired(); }

  std::shared_ptr<bool> ticket() {
    auto made = std::make_shared<bool>();
    ticket_ = made;
    return made;
  }

 private:
  std::weak_ptr<bool> ticket_;
};

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(const HttpOptions& options)
      : transport_{.options = options, .held = HeldBytes::Total{.limit = options.max_held_bytes}} {
    const tcp::endpoint endpoint = resolve(transport_.io, options);
    SystemError error;
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    check(error);
    transport_.options.max_connections = make_room_for(options.max_connections);
  }

  int port() const { return acceptor_.local_endpoint().port(); }

  bool is_loopback() const {
    const asio::ip::address address = acceptor_.local_endpoint().address();
    if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address.is_loopback();
    return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).is_loopback();
  }

  void limit_held_bytes(size_t bytes) { transport_.held.limit = bytes; }

  void run(HttpHandler& handler, const std::function<void(Phase)>& watch) {
    watch_ = watch;
    transport_.handler = &handler;
    SystemError error;
    acceptor_.listen(asio::socket_base::max_listen_connections, error);
    check(error);
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    const tcp::endpoint local = acceptor_.local_endpoint();
    const std::string address = local.address().to_string();
    log_info(fmt::format("listening on http://{}:{}", local.address().is_v6() ? "[" + address + "]" : address,
                         local.port()));
    watch_(Phase::listening);
    const auto busy = asio::make_work_guard(transport_.io);
    while (!transport_.stopping || !transport_.connections.empty()) {
      try {
        if (Clock::now() >= next_tick_) tick();
        transport_.io.run_one_until(next_tick_);
      } catch (const std::exception& fault) {
        log_warning(fault.what());  // The next tick takes up what it broke off.
      }
    }
    // Work that has begun uses the handler, which the caller is about to destroy.
    transport_.small_work.join();
    transport_.large_work.join();
    transport_.slow_work.join();
    transport_.io.poll();  // Lets go of closed connections, and so of their tasks.
  }

 private:
  void check(const SystemError& error) const {
    if (!error) return;
    fail(ErrorCode::network, "cannot listen on {} port {}: {}", transport_.options.host,
         transport_.options.port, error.message());
  }

  /// A connection leaves the set when it closes.
  template <class Visit>
  void for_each_connection(const Visit& visit) {
    for (auto next = transport_.connections.begin(); next != transport_.connections.end();) {
      const std::shared_ptr<Connection> connection = *next++;
      visit(*connection);
    }
  }

  void accept() {
    acceptor_.async_accept([this, ticket = accepting_.ticket()](SystemError error, tcp::socket socket) {
      if (transport_.stopping) return;
      if (error) {  // Out of files, say. The next tick tries again.
        if (error != std::exchange(accept_error_, error)) log_warning("cannot accept: " + error.message());
        return;
      }
      accept_error_ = {};
      accept();
      const auto connection = std::make_shared<Connection>(transport_, std::move(socket));
      transport_.connections.insert(connection);
      connection->start();
    });
  }

  void await_signal() {
    signals_.async_wait([this, ticket = awaiting_signal_.ticket()](SystemError error, int /*signal*/) {
      if (error) return;
      const auto now = Clock::now();
      if (!transport_.stopping) {
        begin_stopping(now);
      } else if (now - signalled_ > std::chrono::milliseconds(500)) {  // One Ctrl-C often arrives twice.
        interrupt_at_ = std::min(interrupt_at_, now);
      }
      await_signal();
    });
  }

  void begin_stopping(Clock::time_point now) {
    transport_.stopping = true;
    signalled_ = now;
    interrupt_at_ = now + std::chrono::seconds(transport_.options.shutdown_seconds);
    SystemError ignored;
    acceptor_.close(ignored);
    next_tick_ = now;
    watch_(Phase::stopping);
    log_info(
        fmt::format("stopping: running requests have {} s to finish", transport_.options.shutdown_seconds));
  }

  /// Serves all deadlines, so that sending a token need not touch a timer.
  void tick() {
    const auto now = Clock::now();
    next_tick_ = now + std::chrono::milliseconds(transport_.stopping ? 20 : 500);
    for_each_connection([&](Connection& connection) { connection.tick(now); });
    if (!awaiting_signal_) await_signal();
    if (transport_.stopping) return wind_down(now);
    if (!accepting_) accept();
    watch_(Phase::serving);
  }

  void wind_down(Clock::time_point now) {
    constexpr std::chrono::seconds time_for_last_words{1};
    for_each_connection([&](Connection& connection) {
      if (connection.is_idle() || now >= interrupt_at_ + time_for_last_words) {
        connection.close();
      } else if (now >= interrupt_at_) {
        connection.interrupt();
      }
    });
  }

  Transport transport_;
  tcp::acceptor acceptor_{transport_.io};
  asio::signal_set signals_{transport_.io};
  std::function<void(Phase)> watch_;
  Pending accepting_;
  Pending awaiting_signal_;
  SystemError accept_error_;
  Clock::time_point next_tick_;
  Clock::time_point signalled_;
  Clock::time_point interrupt_at_;
};

HttpServer::HttpServer(const HttpOptions& options) : listener_(std::make_unique<Listener>(options)) {
  keep_heap_ends_short();
}

HttpServer::~HttpServer() = default;

int HttpServer::port() const {
  return listener_->port();
}

bool HttpServer::is_loopback() const {
  return listener_->is_loopback();
}

void HttpServer::limit_held_bytes(size_t bytes) {
  listener_->limit_held_bytes(bytes);
}

void HttpServer::run(HttpHandler& handler, const std::function<void(Phase)>& watch) {
  listener_->run(handler, watch);
}

}  // namespace ingot::server
