#include <memory>

#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

struct InspectArguments {
  ModelArguments model;
  bool json = false;
};

Json to_json(const Inspection::DraftModel& draft) {
  return {{"family", draft.family},
          {"parameters", draft.parameters},
          {"context_tokens", draft.context_tokens},
          {"weight_bytes", draft.weight_bytes},
          {"memory_bytes", draft.memory_bytes}};
}

Json to_json(const Inspection& model, const std::string& device) {
  Json weights = Json::array();
  for (const auto& group : model.weights) {
    weights.push_back({{"format", group.format},
                       {"kernel", group.kernel},
                       {"tensors", group.tensors},
                       {"parameters", group.parameters}});
  }
  return {{"family", model.family},
          {"parameters", model.parameters},
          {"hidden_size", model.hidden_size},
          {"vocabulary_size", model.vocabulary_size},
          {"tied_head", model.tied_head},
          {"context_tokens", model.context_tokens},
          {"image_tokens", model.image_tokens},
          {"layers", model.layers},
          {"draft_layer", model.draft_layer},
          {"draft_model", model.draft_model ? to_json(*model.draft_model) : Json()},
          {"adapters", model.adapters},
          {"device", device},
          {"weights", weights},
          {"attention", model.attention},
          {"weight_bytes", model.weight_bytes},
          {"lookup_bytes", model.lookup_bytes},
          {"expert_bytes", model.expert_bytes},
          {"expert_share", model.expert_share},
          {"cpu_experts", model.cpu_experts},
          {"cpu_expert_bytes", model.cpu_expert_bytes},
          {"host_bytes", model.host_bytes},
          {"scratch_bytes", model.scratch_bytes},
          {"cache_bytes_per_token", model.cache_bytes_per_token},
          {"indexed_bytes_per_token", model.indexed_bytes_per_token},
          {"indexed_tokens", model.indexed_tokens},
          {"window_bytes_per_token", model.window_bytes_per_token},
          {"window_tokens", model.window_tokens},
          {"state_bytes", model.state_bytes},
          {"budget_bytes", model.budget_bytes},
          {"download_bytes", model.download_bytes},
          {"obstacles", model.obstacles},
          {"suggestions", model.suggestions},
          {"notices", model.notices}};
}

std::string row(std::string_view name, std::string_view value) {
  return fmt::format("{:<14}{}\n", name, value);
}

std::string format_count(int64_t count) {
  const auto value = static_cast<double>(count);
  return value >= 1e9 ? fmt::format("{:.2f} billion", value / 1e9)
                      : fmt::format("{:.2f} million", value / 1e6);
}

/// One row for each run of like layers.
std::string describe_layers(const std::vector<std::string>& layers) {
  std::string rows;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[first]) ++last;
    rows += row(first == last ? fmt::format("layer {}", first) : fmt::format("layers {}-{}", first, last),
                layers[first]);
  }
  return rows;
}

std::string describe_model(const Inspection& model) {
  std::string rows = row("family", model.family) + row("parameters", format_count(model.parameters));
  rows += row("hidden size", std::to_string(model.hidden_size));
  rows += row("vocabulary",
              fmt::format("{} tokens{}", model.vocabulary_size, model.tied_head ? ", tied head" : ""));
  rows += row("context", fmt::format("{} tokens", model.context_tokens));
  if (model.image_tokens > 0) rows += row("images", fmt::format("up to {} tokens each", model.image_tokens));
  rows += describe_layers(model.layers);
  if (!model.draft_layer.empty()) rows += row("draft layer", model.draft_layer);
  for (const std::string& adapter : model.adapters) rows += row("adapter", adapter);
  for (const auto& group : model.weights) {
    rows +=
        row("weights", fmt::format("{} in {} tensor{}, {}; kernel: {}", format_count(group.parameters),
                                   group.tensors, group.tensors == 1 ? "" : "s", group.format, group.kernel));
  }
  if (!model.attention.empty()) rows += row("attention", model.attention);
  if (model.weight_bytes == 0) return rows;
  rows += row("memory", fmt::format("{} of weights, {} of scratch", format_bytes(model.weight_bytes),
                                    format_bytes(model.scratch_bytes)));
  if (model.cpu_experts > 0) {
    rows += row("host memory", fmt::format("{} for the experts of {} layer{}", format_bytes(model.host_bytes),
                                           model.cpu_experts, model.cpu_experts == 1 ? "" : "s"));
  }
  std::string cache = fmt::format("{} a token", format_bytes(model.cache_bytes_per_token));
  if (model.window_tokens > 0) {
    cache += fmt::format(", {} for each of the last {}", format_bytes(model.window_bytes_per_token),
                         model.window_tokens);
  }
  if (model.state_bytes > 0)
    cache += fmt::format(", {} of state a sequence", format_bytes(model.state_bytes));
  rows += row("cache", cache);
  if (const auto& draft = model.draft_model) {
    rows += row("draft model", fmt::format("{}, {} parameters, a context of {} tokens", draft->family,
                                           format_count(draft->parameters), draft->context_tokens));
    rows += row("draft memory",
                fmt::format("{} of weights, {} with scratch and cache", format_bytes(draft->weight_bytes),
                            format_bytes(draft->memory_bytes)));
  }
  return rows;
}

std::string describe_verdict(const Inspection& model) {
  std::string rows = model.download_bytes > 0 ? row("download", format_bytes(model.download_bytes)) : "";
  rows += row("runs here", model.obstacles.empty() ? "yes" : "no");
  for (const std::string& suggestion : model.suggestions) rows += row("would fit", "with " + suggestion);
  return rows;
}

/// With `--json`, a damaged file is an obstacle too, so that a script gets an answer for every model.
Inspection inspect_on(const Engine& engine, const InspectArguments& arguments) {
  try {
    return arguments.model.inspect_on(engine);
  } catch (const Error& error) {
    if (arguments.json && error.code() == ErrorCode::bad_checkpoint)
      write_json(to_json(Inspection{.obstacles = {error.what()}}, engine.device_name()));
    throw;
  }
}

void inspect(const InspectArguments& arguments) {
  const Engine engine(arguments.model.engine);
  const Inspection model = inspect_on(engine, arguments);
  if (arguments.json) {
    write_json(to_json(model, engine.device_name()));
  } else {
    const std::string device =
        row("device", engine.device_name()) + row("budget", format_bytes(model.budget_bytes));
    write_output(
        printable((model.family.empty() ? "" : describe_model(model)) + device + describe_verdict(model)));
  }
  for (const std::string& notice : model.notices) print_note(notice);
  std::string obstacles;
  for (const std::string& obstacle : model.obstacles) obstacles += (obstacles.empty() ? "" : "; ") + obstacle;
  if (!obstacles.empty()) fail(ErrorCode::unsupported, "this model cannot run here: {}", obstacles);
}

}  // namespace

Command inspect_command() {
  const auto arguments = std::make_shared<InspectArguments>();
  Command command{"inspect",
                  "Show whether a model runs here and in how much memory, without fetching its weights",
                  {},
                  [arguments] { inspect(*arguments); }};
  arguments->model.declare(command);
  arguments->model.declare_adapters(command, "A LoRA adapter to check and count too; may be repeated");
  command.options.push_back({"--json", "", "Print JSON", flag(arguments->json)});
  return command;
}

}  // namespace ingot::cli
