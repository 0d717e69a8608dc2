#include "cli/served_models.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/progress_bar.hpp"
#include "cli/values.hpp"
#include "server/http/log.hpp"
#include "server/ollama/models.hpp"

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
  for (const std::string& adapter : model.inspection().adapters)
    server::log_info("with the adapter " + adapter);
  return {model, listed.name, !arguments.load.random_weights, listed.inspection.hidden_size,
          arguments.truncates};
}

server::ListedModel listing(const Engine& engine, const std::string& name, Inspection inspection,
                            const LoadOptions& load) {
  return {.name = name,
          .inspection = std::move(inspection),
          .is_on_gpu = is_gpu(engine),
          .adapters = checked_adapter_names(load.adapters, {name})};
}

/// Whether the adapter was given as NAME=FOLDER@MODEL for this model. If so, it is left with its folder.
bool take_base(Adapter& adapter, const std::string& model) {
  const std::string given = adapter.folder.string();
  if (!given.ends_with("@" + model)) return false;
  adapter.folder = given.substr(0, given.size() - model.size() - 1);
  if (adapter.name == given) adapter.name = adapter.folder.string();
  return true;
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
  const server::ListedModel listed = listing(engine, name, std::move(inspection), arguments.load);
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

/// Also gives the `folders` of the models, by their names.
std::vector<Source> cached_sources(const Engine& engine, ServingArguments arguments,
                                   std::map<std::string, std::string>& folders) {
  std::vector<Source> sources;
  for (const CachedModel& cached : list_cached(hub_from_environment())) {
    arguments.model = folders[cached.id] = cached.folder.string();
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

Source named_source(const Engine& engine, const ServingArguments& arguments, const std::string& name) {
  try {
    return source_of(engine, arguments, name);
  } catch (const Error& error) {
    fail(error.code(), "cannot serve {}: {}", name, error.what());
  }
}

/// The adapters of each model, by its name. One that names no base is for the only model that generates.
std::map<std::string, std::vector<Adapter>> share_out(std::vector<Adapter> adapters,
                                                      const std::vector<Source>& sources) {
  std::vector<std::string> names;
  std::vector<std::string> generating;
  for (const Source& source : sources) {
    names.push_back(source.listed.name);
    if (source.listed.inspection.task == Task::generate) generating.push_back(names.back());
  }
  std::map<std::string, std::vector<Adapter>> by_base;
  for (Adapter& adapter : adapters) {
    const auto base =
        std::ranges::find_if(names, [&](const std::string& name) { return take_base(adapter, name); });
    if (base == names.end() && generating.size() != 1) {
      fail(ErrorCode::invalid_argument,
           "adapter {} needs its base among the served models: write --lora NAME=FOLDER@MODEL, where MODEL "
           "is exactly one of {}",
           adapter.name, fmt::join(names, ", "));
    }
    by_base[base != names.end() ? *base : generating[0]].push_back(adapter);
  }
  checked_adapter_names(adapters, names);
  return by_base;
}

}  // namespace

std::vector<std::string> checked_adapter_names(const std::vector<Adapter>& adapters,
                                               const std::vector<std::string>& models) {
  std::set<std::string> taken;
  for (const std::string& model : models) taken.insert(server::ollama_name(model));
  std::vector<std::string> names;
  for (const Adapter& adapter : adapters) {
    if (!taken.insert(server::ollama_name(adapter.name)).second)
      fail(ErrorCode::invalid_argument, "adapter {} has the name of a model or of another adapter",
           adapter.name);
    names.push_back(adapter.name);
  }
  return names;
}

ServedModels serve_one(const Engine& engine, ServingArguments arguments, const std::string& name) {
  for (Adapter& adapter : arguments.load.adapters) take_base(adapter, arguments.model);
  // First, so that a clash of names costs no loading.
  server::ListedModel listed = listing(engine, name, {}, arguments.load);
  const Model model = arguments.load_on(engine);
  listed.inspection = model.inspection();
  return {std::make_unique<server::ModelPool>(announce(engine, model, listed, arguments), listed)};
}

ServedModels serve_several(const Engine& engine, const ServingArguments& arguments,
                           const std::vector<std::string>& models) {
  ServingArguments each = arguments;
  each.load.adapters.clear();
  std::map<std::string, std::string> origins;  // What opens each model, by its name.
  std::vector<Source> sources =
      models.empty() ? cached_sources(engine, each, origins) : std::vector<Source>();
  for (const std::string& model : models) {
    if (std::ranges::count(models, model) > 1) fail(ErrorCode::invalid_argument, "{} is named twice", model);
    each.model = origins[model] = model;
    sources.push_back(named_source(engine, each, model));
  }
  const auto adapters = share_out(arguments.load.adapters, sources);
  for (Source& source : sources) {
    const std::string name = source.listed.name;
    if (!adapters.contains(name)) continue;
    each.model = origins.at(name);
    each.load.adapters = adapters.at(name);
    source = named_source(engine, each, name);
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
