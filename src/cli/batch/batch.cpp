#include <fmt/format.h>

#include <climits>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "cli/batch/runner.hpp"
#include "cli/commands.hpp"
#include "cli/model_arguments.hpp"
#include "cli/reply_arguments.hpp"
#include "cli/served_models.hpp"
#include "cli/values.hpp"
#include "server/digest.hpp"

namespace ingot::cli {
namespace {

struct BatchArguments {
  ModelArguments model;
  std::string file;
  std::string output;
  BatchInput::Format format = BatchInput::Format::automatic;
  ReplyArguments reply;  // For plain prompts.
};

/// The options as the fields of a chat completion. They go into the ids of results, so keep their order.
Json request_fields(const ReplyArguments& reply) {
  const GenerateOptions& options = reply.options;
  const Sampling& sampling = options.sampling;
  Json fields = Json::object();
  const auto add = [&](const char* name, const auto& value) {
    if (value) fields[name] = *value;
  };
  add("max_tokens", options.max_tokens);
  add("reasoning_budget", options.reasoning_budget);
  add("temperature", sampling.temperature);
  add("top_k", sampling.top_k);
  add("top_p", sampling.top_p);
  add("min_p", sampling.min_p);
  add("repetition_penalty", sampling.repetition_penalty);
  add("presence_penalty", sampling.presence_penalty);
  add("frequency_penalty", sampling.frequency_penalty);
  add("seed", sampling.seed);
  for (const auto& [token, bias] : sampling.logit_bias) fields["logit_bias"][std::to_string(token)] = bias;
  if (!options.stop.empty()) fields["stop"] = options.stop;
  if (reply.reasoning_effort == "on") {
    fields["enable_thinking"] = true;
  } else if (!reply.reasoning_effort.empty()) {
    fields["reasoning_effort"] = reply.reasoning_effort;
  }
  if (options.json_schema) {
    fields["response_format"] = {{"type", "json_schema"},
                                 {"schema", read_json(*options.json_schema, "--json-schema", {})}};
  }
  return fields;
}

/// A bad option would otherwise fill the output with one error for each prompt.
void check_reply_options(const Model& model, const ReplyArguments& reply) {
  Chat chat;
  if (reply.system) chat.add("system", *reply.system);
  if (!reply.reasoning_effort.empty()) chat.set_reasoning_effort(reply.reasoning_effort);
  const Prompt prompt = chat.add("user", "a");
  model.prepare({&prompt, 1}, 1, reply.options);
}

/// Training writes to the same folder again, so an adapter is known by what its files hold. Loading reports
/// one that is missing.
std::string digest_of(const Adapter& adapter) {
  std::set<std::string> digests;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(adapter.folder, absent)) {
    if (entry.is_regular_file(absent) && entry.path().filename().string().starts_with("adapter"))
      digests.insert(server::sha256_hex(read_file(entry.path(), SIZE_MAX)));
  }
  return fmt::format("{}", fmt::join(digests, ""));
}

/// Plain prompts go to the adapter, if there is just one.
BatchSettings settings_of(const BatchArguments& arguments, const std::string& name) {
  const ReplyArguments& reply = arguments.reply;
  const std::vector<Adapter>& adapters = arguments.model.load.adapters;
  Json fields = request_fields(reply);
  if (adapters.size() == 1) fields["model"] = adapters[0].name;
  std::string model = name;
  for (const Adapter& adapter : adapters) model += fmt::format("\n{}={}", adapter.name, digest_of(adapter));
  return {model, reply.system.value_or(""), dump(fields), reply.options.json_schema.has_value()};
}

std::string output_of(const BatchArguments& arguments) {
  if (!arguments.output.empty()) return arguments.output;
  if (arguments.file == "-") return "-";
  return std::filesystem::path(arguments.file).replace_extension(".results.jsonl").string();
}

void batch(BatchArguments& arguments) {
  ReplyArguments& reply = arguments.reply;
  reply.settle();
  std::string name = arguments.model.model;
  while (name.size() > 1 && name.ends_with('/')) name.pop_back();  // Shells add it to a folder.
  const std::vector<Adapter>& adapters = arguments.model.load.adapters;
  const std::vector<std::string> adapter_names = checked_adapter_names(adapters, {name});
  const BatchInput input(arguments.file, arguments.format, settings_of(arguments, name));
  if (input.has_prompts() && adapters.size() > 1)
    fail(ErrorCode::invalid_argument, "plain prompts take one --lora; only a request can pick among several");
  if (!input.has_prompts() && (reply.system || !request_fields(reply).empty())) {
    fail(ErrorCode::invalid_argument,
         "options of the reply are for plain prompts, but {} has requests: put them in each line's body, or "
         "give "
         "--format prompts",
         arguments.file);
  }

  const std::string path = output_of(arguments);
  if (std::error_code absent; path != "-" && std::filesystem::equivalent(path, arguments.file, absent))
    fail(ErrorCode::invalid_argument, "{} is the input: name another --output", path);
  BatchOutput output(path, input);
  const bool has_failed_before = output.failures() > 0;
  if (output.size() < input.size()) {
    if (output.size() > 0)
      print_note(fmt::format("resuming after {} of {} requests", output.size(), input.size()));
    const Model model = arguments.model.open();
    if (input.has_prompts()) check_reply_options(model, reply);
    run_requests(model, {.name = name, .adapters = adapter_names}, input, output);
    output.sync();
  }
  if (path != "-") print_note(fmt::format("all {} results are in {}", output.size(), path));
  if (output.failures() > 0) {
    fail(ErrorCode::invalid_argument, "{} of {} requests failed, first {}{}", output.failures(),
         output.size(), output.first_error(),
         has_failed_before ? " (in an earlier run: put such lines in a new file to try them again)" : "");
  }
}

}  // namespace

Command batch_command() {
  using Format = BatchInput::Format;
  const auto arguments = std::make_shared<BatchArguments>();
  arguments->model.load.max_waiting = INT_MAX;  // The runner bounds the queue.
  Command command{
      "batch", "Answer a file of prompts or OpenAI batch requests", {}, [arguments] { batch(*arguments); }};
  arguments->model.declare(command);
  arguments->model.declare_adapters(
      command, "A LoRA adapter for plain prompts, or that a request picks as its model; may be repeated");
  command.options.insert(
      command.options.end(),
      {
          {"FILE", "", "A prompt or a request on each line; - for standard input", text(arguments->file),
           Option::Count::required},
          {"--output", "OUT",
           "The results, which a later run resumes; - for standard output (default: NAME.results.jsonl)",
           text(arguments->output)},
          choice("--format",
                 "What the lines are (default: requests if FILE is JSON by name, or starts with a brace)",
                 arguments->format, {{"requests", Format::requests}, {"prompts", Format::prompts}}),
          {"--max-running", "N", "Sequences in one step (default: by device)",
           integer(arguments->model.load.max_running, 1)},
      });
  arguments->reply.declare(command);
  return command;
}

}  // namespace ingot::cli
