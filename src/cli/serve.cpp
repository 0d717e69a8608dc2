#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "cli/commands.hpp"
#include "cli/model_arguments.hpp"
#include "cli/served_models.hpp"
#include "cli/values.hpp"
#include "server/http/log.hpp"
#include "server/routes.hpp"

namespace ingot::cli {
namespace {

/// Speaks systemd's notification protocol.
class ServiceManager {
 public:
  /// `address` is a socket's path, or '@' and an abstract name. If it is empty, nothing is sent.
  explicit ServiceManager(std::string address);
  ServiceManager(const ServiceManager&) = delete;
  ServiceManager& operator=(const ServiceManager&) = delete;
  ~ServiceManager();

  /// Sends a state such as "READY=1". A manager that does not listen is no reason to wait or to fail.
  void notify(std::string_view state) const;

 private:
  std::string address_;
  int socket_ = -1;
};

ServiceManager::ServiceManager(std::string address) : address_(std::move(address)) {
  if (address_.empty()) return;
  if (address_[0] == '@') address_[0] = '\0';
  if ((address_[0] == '/' || address_[0] == '\0') && address_.size() < sizeof(sockaddr_un::sun_path))
    socket_ = socket(AF_UNIX, SOCK_DGRAM, 0);
  if (socket_ < 0)
    server::log_warning("NOTIFY_SOCKET cannot be used, so the service manager is told nothing");
}

ServiceManager::~ServiceManager() {
  if (socket_ >= 0) close(socket_);
}

void ServiceManager::notify(std::string_view state) const {
  if (socket_ < 0) return;
  sockaddr_un to{};
  to.sun_family = AF_UNIX;
  address_.copy(to.sun_path, address_.size());
  sendto(socket_, state.data(), state.size(), MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&to),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address_.size()));
}

struct ServeArguments {
  std::vector<std::string> models;
  ServingArguments model;
  server::HttpOptions http;
  server::Access access;
  server::ImagePolicy images;
  std::string name;
  size_t store_bytes = server::ResponseStore::default_bytes;
};

/// An empty key would silently leave the server open, and one with other characters could never be sent.
std::string header_word(const std::string& value, std::string_view what) {
  if (value.empty() ||
      std::any_of(value.begin(), value.end(), [](char byte) { return byte <= ' ' || byte > '~'; })) {
    fail(ErrorCode::invalid_argument, "{} must be printable ASCII without spaces, and not empty", what);
  }
  return value;
}

/// Spaces part the keys, as no key has one.
std::vector<std::string> keys_from_environment() {
  const char* text = std::getenv("INGOT_API_KEY");
  if (text == nullptr) return {};
  std::vector<std::string> keys;
  std::istringstream words(text);
  for (std::string key; words >> key;) keys.push_back(header_word(key, "each key in INGOT_API_KEY"));
  if (keys.empty()) fail(ErrorCode::invalid_argument, "INGOT_API_KEY must be unset, or not empty");
  return keys;
}

/// Fits the checks to where the server listens.
void settle_access(server::Access& access, const server::HttpServer& server, const std::string& address) {
  // A rebound page has no key. Beyond loopback, clients know the server by names that it cannot.
  access.checks_host = !access.hosts.empty() || (server.is_loopback() && access.api_keys.empty());
  if (const std::string name = server::host_name(address); !name.empty()) access.hosts.push_back(name);
  if (server.is_loopback() || !access.api_keys.empty()) return;
  server::log_warning(
      fmt::format("there is no API key, and {} is not a loopback address: anyone who can reach port {} can "
                  "use the model. Set --api-key or INGOT_API_KEY",
                  address, server.port()));
}

/// Lowers the limit on what requests hold to what the models and the store leave. Past a control group's
/// limit no allocation fails: the process is killed.
void fit_requests(server::HttpServer& server, const ServeArguments& arguments, int64_t host_bytes) {
  constexpr int64_t least_bytes = int64_t{128} << 20;  // A few bodies of the largest size.
  const int64_t spare_bytes = host_bytes - static_cast<int64_t>(arguments.store_bytes);
  // The last quarter is for the tokenizer, and for the work on a request.
  const int64_t bytes = std::max(spare_bytes / 4 * 3, least_bytes);
  if (static_cast<size_t>(bytes) >= arguments.http.max_held_bytes) return;
  server.limit_held_bytes(bytes);
  server::log_info(fmt::format("memory is short, so requests may hold {} together, and one of them {}",
                               format_bytes(bytes), format_bytes(bytes / 2)));
}

void serve(ServeArguments& arguments) {
  const bool is_one = arguments.models.size() == 1;
  if (!is_one && (!arguments.name.empty() || !arguments.model.load.draft.empty()))
    fail(ErrorCode::invalid_argument, "{} needs exactly one MODEL",
         arguments.name.empty() ? "--draft" : "--name");
  if (arguments.access.api_keys.empty()) arguments.access.api_keys = keys_from_environment();
  server::HttpServer server(arguments.http);
  settle_access(arguments.access, server, arguments.http.host);
  arguments.model.print_notice = server::log_warning;
  const Engine engine(arguments.model.engine);
  if (is_one) arguments.model.model = arguments.models[0];
  ServedModels models = is_one ? serve_one(engine, arguments.model,
                                           arguments.name.empty() ? arguments.models[0] : arguments.name)
                               : serve_several(engine, arguments.model, arguments.models);
  fit_requests(server, arguments, engine.spare_host_bytes() - models.later_host_bytes);
  const server::ModelPool& pool = *models.pool;
  server::Routes routes(std::move(models.pool), arguments.access, arguments.images,
                        std::chrono::seconds(arguments.http.timeout_seconds), arguments.store_bytes);
  const char* address = std::getenv("NOTIFY_SOCKET");
  const ServiceManager manager(address != nullptr ? address : "");
  const bool has_watchdog = std::getenv("WATCHDOG_USEC") != nullptr;
  using Phase = server::HttpServer::Phase;
  server.run(routes, [&](Phase phase) {
    if (phase == Phase::listening) manager.notify("READY=1");
    if (phase == Phase::stopping) manager.notify("STOPPING=1");
    // A model that has failed stays so. Silence has the manager start the server anew.
    if (phase == Phase::serving && has_watchdog && pool.failure().empty()) manager.notify("WATCHDOG=1");
  });
}

}  // namespace

Command serve_command() {
  const auto arguments = std::make_shared<ServeArguments>();
  Command command{
      "serve", "Serve models over HTTP with the OpenAI, Anthropic and Ollama APIs", {}, [arguments] {
        serve(*arguments);
      }};
  arguments->model.declare(command);
  arguments->model.declare_cache_dir(command);
  arguments->model.declare_adapters(command,
                                    "A LoRA adapter that requests pick as their model; with several bases, "
                                    "NAME=FOLDER@MODEL; may be repeated");
  Option& named = command.options.front();
  named.help += "; may be repeated (default: all in the cache)";
  named.set = [&models = arguments->models](const std::string& model) { models.push_back(model); };
  named.count = Option::Count::repeated;
  server::HttpOptions& http = arguments->http;
  server::Access& access = arguments->access;
  LoadOptions& load = arguments->model.load;
  const auto add_key = [&access](const std::string& key) {
    access.api_keys.push_back(header_word(key, "the key"));
  };
  const auto add_host = [&access](const std::string& host) {
    access.hosts.push_back(server::host_name(host));
    if (access.hosts.back().empty()) fail(ErrorCode::invalid_argument, "'{}' is not a host name", host);
  };
  const auto set_store = [&bytes = arguments->store_bytes](const std::string& size) {
    bytes = size == "0" ? 0 : parse_size(size);
  };
  const auto add_origin = [&access](const std::string& origin) {
    access.origins.push_back(header_word(origin, "the origin"));
    if (origin.ends_with('/')) access.origins.back().pop_back();  // Browsers send it without.
  };
  const auto add_image_host = [&hosts = arguments->images.hosts](const std::string& host) {
    hosts.push_back(server::parse_image_host(host));
  };
  command.options.insert(
      command.options.end(),
      {
          {"--host", "ADDRESS", "Where to listen (default: 127.0.0.1)", text(http.host)},
          {"--port", "N", "The port, or 0 for any free one (default: 8000)", integer(http.port, 0, 65535)},
          {"--api-key", "KEY", "Require a key; may be repeated (default: $INGOT_API_KEY, or none)", add_key,
           Option::Count::repeated},
          {"--allow-host", "NAME", "Answer to this public name, as behind a proxy; may be repeated", add_host,
           Option::Count::repeated},
          {"--cors", "ORIGIN", "Let pages of this origin, or * for all, call the server; may be repeated",
           add_origin, Option::Count::repeated},
          {"--image-host", "HOST[:PORT]", "Fetch image URLs from this host; may be repeated (default: none)",
           add_image_host, Option::Count::repeated},
          {"--name", "NAME", "The model's name in responses (default: MODEL)", text(arguments->name)},
          {"--truncate", "", "Cut a text that is too long to embed or rerank, and do not refuse it",
           flag(arguments->model.truncates)},
          {"--response-store", "SIZE", "Memory for stored responses, or 0 for none (default: 128M)",
           set_store},
          {"--max-running", "N", "Sequences in one step (default: by device)", integer(load.max_running, 1)},
          {"--max-waiting", "N", "Sequences queued behind those, before 429 (default: 1024)",
           integer(load.max_waiting, 0)},
          {"--max-connections", "N", "Open connections, before 503 (default: 2048)",
           integer(http.max_connections, 1, 1 << 20)},
          {"--timeout", "SECONDS", "Drop a client that stalls for this long (default: 75)",
           integer(http.timeout_seconds, 1)},
          {"--shutdown-timeout", "SECONDS", "Time for requests to finish after a signal (default: 8)",
           integer(http.shutdown_seconds, 0)},
          {"--random-weights", "", "For benchmarks: MODEL is a config file, and prompts are token ids",
           flag(load.random_weights)},
      });
  return command;
}

}  // namespace ingot::cli
