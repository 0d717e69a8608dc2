// The commands that look after the cache: list and rm.
#include <algorithm>
#include <memory>

#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

Json to_json(const CacheContents& contents, const HubOptions& hub) {
  Json models = Json::array();
  for (const CacheContents::Model& model : contents.models) {
    models.push_back({{"id", model.id},
                      {"folder", model.folder.string()},
                      {"bytes", model.bytes},
                      {"format", model.format},
                      {"obstacle", model.obstacle.empty() ? Json() : Json(model.obstacle)}});
  }
  Json partial = Json::array();
  for (const CacheContents::Partial& model : contents.partial)
    partial.push_back({{"id", model.id}, {"bytes", model.bytes}});
  return {{"cache", hub.cache.string()}, {"bytes", contents.bytes}, {"models", models}, {"partial", partial}};
}

/// The start of a reason, on one line.
std::string shortened(std::string reason) {
  constexpr size_t most_bytes = 72;
  std::replace(reason.begin(), reason.end(), '\n', ' ');
  return reason.size() <= most_bytes ? reason : reason.substr(0, reason.rfind(' ', most_bytes)) + " ...";
}

/// Each line of standard output starts with an id, so the rest goes to standard error.
void print_table(const CacheContents& contents, const HubOptions& hub) {
  size_t id_width = 0;
  size_t format_width = 0;
  for (const CacheContents::Model& model : contents.models) {
    id_width = std::max(id_width, model.id.size());
    format_width = std::max(format_width, model.format.size());
  }
  for (const CacheContents::Model& model : contents.models) {
    const std::string rest = model.obstacle.empty() ? model.format
                                                    : fmt::format("{:<{}}  cannot run: {}", model.format,
                                                                  format_width, shortened(model.obstacle));
    write_output(
        printable(fmt::format("{:<{}}  {:>10}  {}\n", model.id, id_width, format_bytes(model.bytes), rest)));
  }
  for (const CacheContents::Partial& model : contents.partial)
    print_note(fmt::format("{} takes {}, but lacks weights", model.id, format_bytes(model.bytes)));
  print_note(contents.models.empty() && contents.partial.empty()
                 ? fmt::format("there are no models in {}", hub.cache.string())
                 : fmt::format("{} in total, in {}", format_bytes(contents.bytes), hub.cache.string()));
}

}  // namespace

Command list_command() {
  struct Arguments {
    bool json = false;
    bool ids = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  const auto run = [arguments] {
    if (arguments->json && arguments->ids) fail(ErrorCode::invalid_argument, "--ids cannot go with --json");
    const HubOptions hub = hub_from_environment();
    if (arguments->ids) {
      for (const CachedModel& model : list_cached(hub)) write_output(printable(model.id + "\n"));
    } else if (arguments->json) {
      write_json(to_json(scan_cache(hub), hub));
    } else {
      print_table(scan_cache(hub), hub);
    }
  };
  return {"list",
          "List the models in the Hugging Face cache, with their sizes and formats",
          {{"--json", "", "Print JSON", flag(arguments->json)},
           {"--ids", "", "Print only the ids of the models whose safetensors or GGUF files are whole",
            flag(arguments->ids)}},
          run};
}

Command rm_command() {
  const auto id = std::make_shared<std::string>();
  const auto run = [id] {
    const Removed removed = monitored(
        [&](const Monitor& monitor) { return remove_cached(*id, hub_from_environment(), monitor); });
    write_output(fmt::format("removed {}, which freed {}\n", removed.id, format_bytes(removed.freed_bytes)));
  };
  return {"rm",
          "Remove a model from the Hugging Face cache",
          {{"ID", "", "owner/name for all of it, or owner/name@revision or owner/name:Q4_K_M for a part",
            text(*id), Option::Count::required}},
          run};
}

}  // namespace ingot::cli
