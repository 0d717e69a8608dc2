#include "cli/served_models.hpp"

#include <algorithm>

#include "cli/progress_bar.hpp"
#include "cli/values.hpp"
#include "server/http/log.hpp"

namespace ingot::cli {
namespace {

using Source = server::ModelPool::Source;

bool is_gpu(const Engine& engine) {
  return !engine.device_name().starts_with("cpu");
}

server::ServedModel announce(const Engine& engine, const Model& model, const server::ListedModel& listed,
                             const ServingArguments& arguments) {
  server::log_info(fmt::format("serving {} on {}, with a context of {} tokens and {} of cache", listed.name,
                               engine.device_name(), model.context_tokens(),
                               format_bytes(model.stats().cache_bytes)));
  return {model, listed.name, !arguments.load.random_weights, listed.inspection.hidden_size,
          arguments.truncates};
}

/// Throws unless `arguments.model` would run.
Source source_of(const Engine& engine, ServingArguments arguments, const std::string& name) {
  Inspection inspection = arguments.inspect_on(engine);
  // Among several models, --context is a bound, which a model's own may be below.
  if (inspection.context_tokens < arguments.load.context_tokens) {
    arguments.load.context_tokens = inspection.context_tokens;
    inspection = arguments.inspect_on(engine);
  }
  if (!inspection.obstacles.empty()) fail(ErrorCode::unsupported, "{}", inspection.obstacles.front());
  const std::filesystem::path folder =
      arguments.load.random_weights ? std::filesystem::path(arguments.model)
                                    : monitored(
                                          [&](const Monitor& monitor) {
                                            return locate(arguments.model, hub_from_environment(), monitor);
                                          },
                                          arguments.print_notice);
  const server::ListedModel listed{name, std::move(inspection), is_gpu(engine)};
  auto load = [engine, folder, listed, arguments](int64_t bytes, const CancelToken& cancel) {
    LoadOptions within = arguments.load;
    within.budget_bytes = bytes;
    const auto note = [&](std::string_view notice) {
      server::log_warning(fmt::format("{}: {}", listed.name, notice));
    };
    return announce(engine, engine.load(folder, within, {.cancel = cancel, .on_notice = note}), listed,
                    arguments);
  };
  return {listed, std::move(load)};
}

std::vector<Source> cached_sources(const Engine& engine, ServingArguments arguments) {
  std::vector<Source> sources;
  for (const CachedModel& cached : list_cached(hub_from_environment())) {
    arguments.model = cached.folder.string();
    try {
      sources.push_back(source_of(engine, arguments, cached.id));
    } catch (const Error& error) {
      server::log_warning(fmt::format("{} is left out: {}", cached.id, error.what()));
    }
  }
  if (sources.empty())
    fail(ErrorCode::not_found,
         "the cache holds no model that runs here: name one, or download one with `ingot pull`");
  return sources;
}

}  // namespace

ServedModels serve_one(const Engine& engine, const ServingArguments& arguments, const std::string& name) {
  const Model model = arguments.load_on(engine);
  const server::ListedModel listed{name, model.inspection(), is_gpu(engine)};
  return {std::make_unique<server::ModelPool>(announce(engine, model, listed, arguments), listed)};
}

ServedModels serve_several(const Engine& engine, const ServingArguments& arguments,
                           const std::vector<std::string>& models) {
  std::vector<Source> sources = models.empty() ? cached_sources(engine, arguments) : std::vector<Source>();
  ServingArguments each = arguments;
  for (const std::string& model : models) {
    if (std::ranges::count(models, model) > 1) fail(ErrorCode::invalid_argument, "{} is named twice", model);
    each.model = model;
    try {
      sources.push_back(source_of(engine, each, model));
    } catch (const Error& error) {
      fail(error.code(), "cannot serve {}: {}", model, error.what());
    }
  }
  int64_t budget_bytes = 0;
  int64_t largest_bytes = 0;
  for (const Source& source : sources) {
    budget_bytes = std::max(budget_bytes, source.listed.inspection.budget_bytes);
    largest_bytes = std::max(largest_bytes, source.listed.inspection.needed_bytes);
    server::log_info(fmt::format("{} will load on first use, and needs {}", source.listed.name,
                                 format_bytes(source.listed.inspection.needed_bytes)));
  }
  // Requests lie in the host's memory too, and a default budget leaves them some, as it does with one model.
  const bool is_of_host = !engine.device_name().starts_with("cuda");
  if (is_of_host && arguments.engine.memory_bytes == 0)
    budget_bytes -= std::clamp<int64_t>((budget_bytes - largest_bytes) / 3, 0, int64_t{1} << 30);
  server::log_info(
      fmt::format("the models share {} on {}", format_bytes(budget_bytes), engine.device_name()));
  return {std::make_unique<server::ModelPool>(std::move(sources), budget_bytes),
          is_of_host ? budget_bytes : 0};
}

}  // namespace ingot::cli
