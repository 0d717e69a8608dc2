#include "server/http.hpp"

#include <sys/resource.h>

#include "server/http_connection.hpp"
#include "server/log.hpp"

// After http_connection.hpp, which prepares for Asio.
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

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

/// The usual soft limit of 1,024 files is below the limit on connections.
void allow_open_files(rlim_t wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(const HttpOptions& options) : transport_{.options = options} {
    const tcp::endpoint endpoint = resolve(transport_.io, options);
    SystemError error;
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    check(error);
    allow_open_files(2 * static_cast<rlim_t>(options.max_connections) + 256);
  }

  void run(HttpHandler& handler) {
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
    accept();
    await_signal();
    tick();
    transport_.io.run();
    // Work that has begun uses the handler, which the caller is about to destroy.
    transport_.small_work.join();
    transport_.large_work.join();
    transport_.slow_work.join();
  }

 private:
  void check(const SystemError& error) const {
    if (!error) return;
    fail(ErrorCode::network, "cannot listen on {} port {}: {}", transport_.options.host,
         transport_.options.port, error.message());
  }

  /// Visits a copy of the set, as connections leave it when they close.
  template <class Visit>
  void for_each_connection(const Visit& visit) {
    const std::vector all(transport_.connections.begin(), transport_.connections.end());
    for (const auto& connection : all) visit(*connection);
  }

  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](SystemError error, tcp::socket socket) {
      accepting_ = false;
      if (error || transport_.stopping) return;  // Out of descriptors, say. The next tick tries again.
      const bool admitted = std::ssize(transport_.connections) < transport_.options.max_connections;
      const auto connection = std::make_shared<Connection>(transport_, std::move(socket));
      transport_.connections.insert(connection);
      connection->start(admitted);
      accept();
    });
  }

  void await_signal() {
    signals_.async_wait([this](SystemError error, int /*signal*/) {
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
    log_info(
        fmt::format("stopping: running requests have {} s to finish", transport_.options.shutdown_seconds));
    timer_.cancel();
  }

  /// One timer serves all deadlines, so that sending a token need not touch a timer.
  void tick() {
    const auto now = Clock::now();
    for_each_connection([&](Connection& connection) { connection.check_deadline(now); });
    if (transport_.stopping) {
      wind_down(now);
      if (transport_.connections.empty()) return transport_.io.stop();
    } else if (!accepting_) {
      accept();
    }
    timer_.expires_after(std::chrono::milliseconds(transport_.stopping ? 20 : 500));
    timer_.async_wait([this](SystemError /*cancelled*/) { tick(); });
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
  asio::steady_timer timer_{transport_.io};
  bool accepting_ = false;
  Clock::time_point signalled_;
  Clock::time_point interrupt_at_;
};

HttpServer::HttpServer(const HttpOptions& options) : listener_(std::make_unique<Listener>(options)) {}

HttpServer::~HttpServer() = default;

void HttpServer::run(HttpHandler& handler) {
  listener_->run(handler);
}

}  // namespace ingot::server
