// The transport on a loopback port, with a handler that needs no model.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "server/http/http.hpp"
#include "server/request/api_error.hpp"
#include "server/request/image_download.hpp"
#include "support/failing_new.hpp"

namespace ingot::server {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr size_t mebibyte = size_t{1} << 20;

/// Streams three pieces, or else has them as its result.
class Pieces : public HttpTask {
 public:
  explicit Pieces(bool streams) : streams_(streams) {}

  bool streams() const override { return streams_; }
  void on_ready(const std::function<void()>& wake) override { wake(); }
  void interrupt() override {}
  HttpResponse result() override { return {.body = "all of the pieces together"}; }

  bool advance(std::string& body) override {
    if (streams_) body += "one piece of the stream";
    return !streams_ || ++sent_ == 3;
  }

 private:
  bool streams_;
  int sent_ = 0;
};

class Handler : public HttpHandler {
 public:
  std::optional<HttpResponse> screen(const HttpRequest& /*request*/) override { return std::nullopt; }
  void add_headers(const HttpRequest& /*request*/, HttpHeaders& /*headers*/) override {}
  void record(const HttpRequest& /*request*/, int status, double /*seconds*/,
              std::string_view /*reason*/) override {
    if (status == 499) ++abandoned;
  }

  HttpResponse refuse(const HttpRequest& /*request*/, int status, const std::string& message,
                      const char* /*code*/) override {
    return {status, message};
  }

  HttpResponse handle(const HttpRequest& request) override {
    if (request.path == "/throw") throw std::runtime_error("a fault that the test asked for");
    if (request.path == "/large") return {.body = std::string(64 * mebibyte, 'x')};
    if (request.path == "/stream") return {.task = std::make_shared<Pieces>(/*streams=*/true)};
    if (request.path == "/later") return {.task = std::make_shared<Pieces>(/*streams=*/false)};
    if (request.path == "/wait") {
      ++waiting;
      released.wait(false);
    }
    if (request.path == "/work") {
      ++waiting;
      while (!request.cancel.cancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --waiting;
      return {.body = "cancelled"};
    }
    return {.body = "done"};
  }

  void release() {
    released = true;
    released.notify_all();
  }

  std::atomic<int> abandoned = 0;
  std::atomic<int> waiting = 0;
  std::atomic<bool> released = false;
};

/// Allocates nothing, other than in `read`.
class Client {
 public:
  Client(int port, std::string_view request) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) std::abort();
    for (ssize_t sent = 0; sent >= 0 && !request.empty();
         sent = write(socket_, request.data(), request.size()))
      request.remove_prefix(sent);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  /// Waits a moment for more of the response, and is false at its end.
  bool receive() {
    pollfd input{.fd = socket_, .events = POLLIN, .revents = 0};
    if (poll(&input, 1, 1) <= 0) return true;
    const ssize_t count = ::read(socket_, received_.data() + size_, received_.size() - size_);
    if (count > 0) size_ += count;
    return count > 0;
  }

  /// The response, or as much of it as there is room for.
  std::string read() {
    while (receive()) continue;
    return {received_.data(), size_};
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::array<char, 4096> received_{};
  size_t size_ = 0;
};

std::string post(std::string_view path, size_t bytes = 1, bool is_last = true) {
  return fmt::format("POST {} HTTP/1.1\r\nConnection: {}\r\nContent-Length: {}\r\n\r\n{}", path,
                     is_last ? "close" : "keep-alive", bytes, std::string(bytes, ' '));
}

template <class Condition>
void wait_until(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

class Transport : public testing::Test {
 protected:
  Transport() {
    std::signal(SIGPIPE, SIG_IGN);
    thread = std::thread([this] {
      server.run(handler, [this](HttpServer::Phase phase) {
        if (phase == HttpServer::Phase::serving) serving = true;
      });
    });
    wait_until([&] { return serving.load(); });
  }

  ~Transport() override {
    handler.release();
    std::raise(SIGTERM);
    thread.join();
  }

  std::string ask(const std::string& request) const { return Client(port, request).read(); }
  bool takes_large_bodies() const { return ask(post("/", 4 * mebibyte)).ends_with("done"); }

  Handler handler;
  HttpServer server{
      {.port = 0, .timeout_seconds = 3600, .shutdown_seconds = 0, .max_held_bytes = 8 * mebibyte}};
  int port = server.port();
  std::atomic<bool> serving = false;
  std::thread thread;
};

TEST_F(Transport, AHandlerThatThrowsFailsOnlyItsRequest) {
  EXPECT_THAT(ask(post("/throw")), StartsWith("HTTP/1.1 500"));
  EXPECT_EQ(ask(post("/throw", 0)), "");  // Without a body, it is handled on the I/O thread.
  EXPECT_THAT(ask(post("/")), EndsWith("done"));
}

TEST_F(Transport, OutlivesTheFailureOfAnyAllocation) {
  const std::string requests = post("/stream", 30, /*is_last=*/false) + post("/later");
  const std::string expected = ask(requests);
  ASSERT_THAT(expected, EndsWith("together"));
  for (const bool lasting : {false, true}) {
    int allowed = 0;
    for (bool failed = true; failed; ++allowed) {
      std::optional<FailingNew> failing(std::in_place, allowed, lasting);
      Client client(port, requests);
      while (client.receive() && !FailingNew::failed()) continue;
      client.receive();
      failed = FailingNew::failed();
      failing.reset();
      client.read();  // It is not left hanging.
      ASSERT_EQ(ask(requests), expected) << allowed;
    }
    EXPECT_GT(allowed, 30);
  }
}

// Work that went on would show as a hang, which CTest ends.
TEST_F(Transport, WorkOnARequestIsCancelledWhenItsClientLeavesOrTheServerStops) {
  Client staying(port, post("/work"));
  {
    const Client leaving(port, post("/work"));
    wait_until([&] { return handler.waiting == 2; });
  }
  wait_until([&] { return handler.abandoned == 1 && handler.waiting == 1; });
  std::raise(SIGTERM);
  EXPECT_THAT(staying.read(), EndsWith("cancelled"));
}

TEST_F(Transport, ABodyIsHeldUntilItIsFreedThoughItsClientHasLeft) {
  const Client first(port, post("/wait", HeldBytes::large));
  const Client second(port, post("/wait", HeldBytes::large));
  wait_until([&] { return handler.waiting == 2; });
  std::ignore = Client(port, post("/", 6 * mebibyte));
  wait_until([&] { return handler.abandoned == 1; });
  EXPECT_THAT(ask(post("/", 4 * mebibyte)), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("limit of 8")));
  EXPECT_THAT(ask(post("/")), EndsWith("done"));
  handler.release();
  wait_until([&] { return takes_large_bodies(); });
}

TEST_F(Transport, AnUnreadResponseIsHeldAndHoldsUpNobody) {
  {
    Client deaf(port, post("/large"));
    EXPECT_THAT(deaf.read(), StartsWith("HTTP/1.1 200"));
    EXPECT_FALSE(takes_large_bodies());
    EXPECT_THAT(ask(post("/")), EndsWith("done"));
  }
  wait_until([&] { return takes_large_bodies(); });
}

TEST_F(Transport, FetchedImagesAreHeld) {
  setenv("no_proxy", "*", 1);
  const std::string host = fmt::format("127.0.0.1:{}", port);
  HeldBytes::Total total{.limit = mebibyte};
  try {
    download_images({fmt::format("http://{}/large", host)}, {.hosts = {host}}, HeldBytes(total), {});
    ADD_FAILURE() << "it was fetched";
  } catch (const Refusal& refusal) {
    EXPECT_EQ(refusal.error().status, 503);
    EXPECT_THAT(refusal.what(), HasSubstr("limit of 1"));
  }
  EXPECT_EQ(total.bytes, 0U);
}

}  // namespace
}  // namespace ingot::server
