#include "cli/model_arguments.hpp"

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "cli/progress_bar.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

/// A kind of device, and after a colon its index if that is not 0.
Option device_option(EngineOptions& engine) {
  Option option =
      choice("--device", "Where the model runs; cuda:N is GPU number N (default: auto)", engine.device,
             {{"auto", DeviceKind::automatic},
              {"cpu", DeviceKind::cpu},
              {"cuda", DeviceKind::cuda},
              {"mlx", DeviceKind::mlx}});
  option.set = [&engine, set_kind = option.set](const std::string& value) {
    const size_t colon = value.find(':');
    set_kind(value.substr(0, colon));
    engine.device_index = colon == std::string::npos ? 0 : parse_integer(value.substr(colon + 1), 0, INT_MAX);
  };
  return option;
}

/// NAME=FOLDER, or a folder that is its own name. Those of training runs often have a '=' in them.
Adapter parse_adapter(const std::string& value) {
  const size_t divide = value.find('=');
  std::error_code absent;
  const bool has_name = divide != std::string::npos && !std::filesystem::is_directory(value, absent);
  Adapter adapter{has_name ? value.substr(0, divide) : value, has_name ? value.substr(divide + 1) : value};
  if (adapter.name.empty() || adapter.folder.empty())
    fail(ErrorCode::invalid_argument, "expected NAME=FOLDER, such as sql=adapters/sql, found '{}'", value);
  while (!has_name && adapter.name.size() > 1 && adapter.name.ends_with('/')) adapter.name.pop_back();
  checked_utf8(adapter.name, "the name");
  return adapter;
}

int parse_layers(const std::string& value) {
  if (value == "all") return INT_MAX;
  if (value.empty() || value.find_first_not_of("0123456789") != std::string::npos)
    fail(ErrorCode::invalid_argument, "expected a number of layers or 'all', found '{}'", value);
  return parse_integer(value, 0, INT_MAX);
}

}  // namespace

HubOptions hub_from_environment() {
  return HubOptions::from_environment([](const char* name) { return std::getenv(name); });
}

void ModelArguments::declare(Command& command) {
  declare_common(command);
  command.options.insert(
      command.options.end(),
      {
          {"--image-tokens", "N", "The most tokens that an image takes; 0 loads no vision tower",
           integer(load.image_tokens, 0)},
          {"--draft", "MODEL", "A smaller model with the same tokenizer, to guess tokens ahead",
           text(load.draft)},
          {"--no-speculate", "", "Never guess tokens ahead",
           [this](const std::string&) { load.speculate = false; }},
      });
}

void ModelArguments::declare_plain(Command& command) {
  declare_common(command);
  load.image_tokens = 0;
  load.speculate = false;
}

void ModelArguments::declare_adapters(Command& command, std::string help) {
  const auto add = [this](const std::string& value) { load.adapters.push_back(parse_adapter(value)); };
  command.options.push_back({"--lora", "NAME=FOLDER", std::move(help), add, Option::Count::repeated});
}

void ModelArguments::declare_adapter(Command& command, std::string& chosen) {
  const auto set = [this, &chosen](const std::string& value) {
    if (!chosen.empty()) fail(ErrorCode::invalid_argument, "this command runs with one adapter");
    chosen = load.adapters.emplace_back(parse_adapter(value)).name;
  };
  command.options.push_back(
      {"--lora", "FOLDER", "Run with this LoRA adapter, from peft or mlx-lm", set, Option::Count::repeated});
}

void ModelArguments::declare_cache_dir(Command& command) {
  const auto set_folder = [this](const std::string& value) {
    if (value.empty()) fail(ErrorCode::invalid_argument, "expected a folder, found nothing");
    engine.cache_dir = value;
  };
  const auto set_size = [this](const std::string& value) { engine.cache_dir_bytes = parse_size(value); };
  command.options.insert(
      command.options.end(),
      {
          {"--cache-dir", "DIR", "Keep what was computed for prompts here, for later runs (default: nowhere)",
           set_folder},
          {"--cache-dir-size", "SIZE", "The most that --cache-dir holds (default: 16G)", set_size},
      });
}

void ModelArguments::declare_common(Command& command) {
  const auto set_memory = [this](const std::string& value) { engine.memory_bytes = parse_size(value); };
  const auto set_cpu_experts = [this](const std::string& value) { load.cpu_experts = parse_layers(value); };
  command.options.insert(
      command.options.end(),
      {
          {"MODEL", "", "A folder, a GGUF file, a hub id such as owner/name, or a cached model's name",
           text(model), Option::Count::required},
          device_option(engine),
          {"--threads", "N", "CPU threads (default: one a core)", integer(engine.threads, 1, 1024)},
          choice("--quantize", "Quantize float weights as they load", load.quantize,
                 {{"int4", Quantization::int4}, {"int8", Quantization::int8}, {"fp8", Quantization::fp8}}),
          choice("--kv-dtype", "The type of cached keys and values", load.kv_type,
                 {{"auto", KvType::automatic}, {"int8", KvType::int8}}),
          {"--context", "N", "The most tokens in a prompt and its reply", integer(load.context_tokens, 1)},
          {"--memory", "SIZE", "Budget for weights, caches and scratch, such as 512M (default: what is free)",
           set_memory},
          {"--cpu-experts", "N|all", "Beside CUDA, run N layers' experts on the CPU (default: as needed)",
           set_cpu_experts},
          {"--deterministic", "",
           "Give a request the same bits whatever runs beside it (slower on CUDA; MLX refuses it)",
           flag(engine.deterministic)},
      });
}

Inspection ModelArguments::inspect_on(const Engine& device) const {
  return monitored(
      [&](const Monitor& monitor) { return device.preview(model, hub_from_environment(), load, monitor); },
      print_notice);
}

Model ModelArguments::load_on(const Engine& device) const {
  return monitored(
      [&](const Monitor& monitor) { return device.open(model, hub_from_environment(), load, monitor); },
      print_notice);
}

Model ModelArguments::open() const {
  return load_on(Engine(engine));
}

void declare_sampling(Command& command, Sampling& sampling) {
  const auto add_bias = [&sampling](const std::string& value) {
    const size_t divide = value.find_first_of("=:");
    if (divide == std::string::npos)
      fail(ErrorCode::invalid_argument, "expected ID=BIAS, such as 42=-100, found '{}'", value);
    sampling.logit_bias[parse_integer(value.substr(0, divide), 0, INT_MAX)] =
        parse_real(value.substr(divide + 1));
  };
  const auto set_seed = [&sampling](const std::string& value) {
    sampling.seed = value == "-1" ? std::nullopt : std::optional(parse_seed(value));
  };
  command.options.insert(
      command.options.end(),
      {
          {"--temperature", "X", "0 always takes the likeliest token", real(sampling.temperature)},
          {"--top-k", "N", "Keep the N likeliest tokens; 0 keeps all", integer(sampling.top_k, 0)},
          {"--top-p", "X", "Keep the likeliest tokens whose probabilities sum to X", real(sampling.top_p)},
          {"--min-p", "X", "Keep tokens at least X times as likely as the best", real(sampling.min_p)},
          {"--repetition-penalty", "X", "Penalize tokens of the prompt and reply; 1 is none",
           real(sampling.repetition_penalty)},
          {"--presence-penalty", "X", "Subtract X from tokens already in the reply",
           real(sampling.presence_penalty)},
          {"--frequency-penalty", "X", "Subtract X for each time a token is in the reply",
           real(sampling.frequency_penalty)},
          {"--logit-bias", "ID=BIAS", "Add BIAS to a token's logit; may be repeated", add_bias,
           Option::Count::repeated},
          {"--seed", "N", "Make sampling repeatable; -1 is random", set_seed},
      });
}

}  // namespace ingot::cli
