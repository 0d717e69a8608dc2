#include "ingot/engine.hpp"

#include <algorithm>
#include <future>

#include "base/fail.hpp"
#include "engine/checks.hpp"
#include "engine/devices.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostRunning = 1 << 16;

/// Runs `work`, which takes memory and threads from the system.
template <class Work>
auto with_resources(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the system ran out of memory");
  } catch (const std::system_error& error) {
    fail(ErrorCode::io, "{}", error.what());
  }
}

ModelDefinition open_checked(const std::filesystem::path& folder, const LoadOptions& options) {
  check_at_least("image_tokens", options.image_tokens.value_or(0), 0);
  check_at_least("context_tokens", options.context_tokens, 0);
  check_between("max_running", options.max_running, 0, kMostRunning);
  check_at_least("max_waiting", options.max_waiting, 0);
  ModelOptions model_options{.random_weights = options.random_weights, .image_tokens = options.image_tokens};
  if (options.quantize != Quantization::none) {
    model_options.quantize_bits = options.quantize == Quantization::int4 ? 4 : 8;
  }
  return open_model(folder, model_options);
}

MemoryRequest memory_request(const ModelDefinition& definition, const LoadOptions& options) {
  const bool native = options.context_tokens == 0;
  return {.context_tokens = native ? definition.context_tokens : options.context_tokens,
          .context_may_shrink = native,
          .max_running = options.max_running,
          .int8_cache = options.kv_type == KvType::int8,
          .image_tokens = definition.image_tokens,
          .images_may_shrink = !options.image_tokens};
}

/// Leaves out a tower that nobody asked for if the model does not fit with it.
ModelDefinition open_within(const Device& device, int64_t budget_bytes, const std::filesystem::path& folder,
                            LoadOptions options) {
  ModelDefinition definition = open_checked(folder, options);
  if (!definition.plan.tower || options.image_tokens) return definition;
  MemoryRequest request = memory_request(definition, options);
  request.budget_bytes = budget_bytes;
  try {
    plan_memory(device, definition.plan, request);
    return definition;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  options.image_tokens = 0;
  return open_checked(folder, options);
}

void check_context(const ModelDefinition& definition, const LoadOptions& options) {
  if (options.context_tokens <= definition.context_tokens) return;
  fail(ErrorCode::invalid_argument, "a context of {} tokens was asked for, but the model allows {}",
       options.context_tokens, definition.context_tokens);
}

ModelText load_text(const std::filesystem::path& folder, const ModelDefinition& definition,
                    const LoadOptions& options) {
  if (options.random_weights) return ModelText(definition.end_tokens);
  return {folder, definition.end_tokens, definition.vocabulary_size};
}

void start_worker(LoadedModel& model, const Plan& plan, int max_waiting, const Monitor& monitor) {
  const MemoryPlan& memory = model.memory->plan();
  std::vector<int> pages;
  for (const GroupLayout& group : memory.groups) pages.push_back(group.pages);
  const auto compile = [&](const Monitor& relayed) {
    return model.machine->device->compile(plan, memory.options, pages, relayed);
  };
  model.worker.emplace(SchedulerOptions{memory.options.limits, memory.groups, max_waiting, memory.states(),
                                        image_layout(plan)},
                       compile, monitor);
}

void fill(LoadedModel& model, const std::filesystem::path& folder, const LoadOptions& options,
          const Monitor& monitor) {
  const Machine& machine = *model.machine;
  const ModelDefinition definition =
      open_within(*machine.device, machine.budget.left_bytes(), folder, options);
  check_context(definition, options);
  model.memory.emplace(model.machine->budget, definition.plan, memory_request(definition, options));
  model.vocabulary_size = definition.vocabulary_size;
  model.native_context_tokens = definition.context_tokens;
  model.context_shrunk = options.context_tokens == 0 && model.context_tokens() < definition.context_tokens;
  model.defaults = definition.sampling;
  model.images = ModelImages(definition, model.memory->plan().image_tokens);

  // The tokenizer loads beside the weights, and stops them if it turns out to be bad.
  const std::shared_future<ModelText> text =
      std::async(std::launch::async, [&] { return load_text(folder, definition, options); });
  const auto watch = [&](const Progress& progress) {
    if (text.wait_for(std::chrono::seconds(0)) == std::future_status::ready) static_cast<void>(text.get());
    report(monitor, progress);
  };
  start_worker(model, definition.plan, options.max_waiting, {watch, monitor.cancel});
  model.text = text.get();
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
}

std::vector<Inspection::WeightGroup> group_weights(const Plan& plan, const Device& device) {
  std::vector<Inspection::WeightGroup> groups;
  for (const WeightPtr& weight : matrices_of(plan)) {
    const Inspection::WeightGroup key{describe(weight->format()), device.kernel_for(*weight)};
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Inspection::WeightGroup& other) {
      return other.format == key.format && other.kernel == key.kernel;
    });
    if (group == groups.end()) group = groups.insert(group, key);
    ++group->tensors;
    group->parameters += int64_t{weight->rows()} * weight->columns();
  }
  return groups;
}

void set_sizes(Inspection& inspection, const MemoryPlan& memory) {
  inspection.context_tokens = memory.options.context_tokens;
  inspection.image_tokens = memory.image_tokens;
  inspection.weight_bytes = memory.weight_bytes;
  inspection.scratch_bytes = memory.scratch_bytes;
  inspection.state_bytes = memory.state_bytes;
  inspection.cache_bytes_per_token = inspection.window_bytes_per_token = inspection.window_tokens = 0;
  for (const GroupLayout& group : memory.groups) {
    const int64_t token_bytes = group.page_bytes / group.page_tokens;
    if (memory.holds_context(group)) {
      inspection.cache_bytes_per_token += token_bytes;
    } else {
      inspection.window_bytes_per_token += token_bytes;
      inspection.window_tokens = std::max(inspection.window_tokens, group.window);
    }
  }
}

/// Divides `weight_bytes` in proportion to the sizes that the matrices have in a checkpoint.
void set_partly_read(Inspection& inspection, const ModelDefinition& definition) {
  const auto size = [](const WeightPtr& weight) {
    return static_cast<double>(weight->rows() * weight->stored_row_bytes());
  };
  double all = 0;
  double tables = 0;
  double experts = 0;
  for (const WeightPtr& weight : matrices_of(definition.plan)) all += size(weight);
  for (const Graph* graph : {&definition.plan.decoder, &definition.plan.head}) {
    for (const Node& node : graph->nodes) {
      if (const auto* embed = std::get_if<op::Embed>(&node.op)) {
        const bool is_head = definition.tied_head && &node == &definition.plan.decoder.nodes.front();
        if (!is_head) tables += size(embed->table);
      } else if (const auto* routed = std::get_if<op::Experts>(&node.op)) {
        experts += size(routed->gate.weight) + size(routed->up.weight) + size(routed->down.weight);
        inspection.expert_share = static_cast<double>(routed->chosen) / routed->count();
      }
    }
  }
  const auto held = static_cast<double>(inspection.weight_bytes);
  inspection.lookup_bytes = static_cast<int64_t>(held * tables / all);
  inspection.expert_bytes = static_cast<int64_t>(held * experts / all);
}

Inspection inspect_on(const Machine& machine, const std::filesystem::path& folder,
                      const LoadOptions& options) {
  Inspection inspection{.budget_bytes = machine.budget.left_bytes()};
  ModelDefinition definition;
  try {
    definition = open_within(*machine.device, inspection.budget_bytes, folder, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    inspection.obstacles.emplace_back(error.what());
    return inspection;
  }
  inspection.family = definition.family;
  inspection.parameters = definition.parameters;
  inspection.hidden_size = definition.hidden_size;
  inspection.vocabulary_size = definition.vocabulary_size;
  inspection.tied_head = definition.tied_head;
  inspection.context_tokens = definition.context_tokens;
  inspection.layers = definition.layers;

  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      inspection.obstacles.emplace_back(error.what());
    }
  };
  attempt([&] {
    inspection.weights = group_weights(definition.plan, *machine.device);
    check_context(definition, options);
    MemoryRequest request = memory_request(definition, options);
    request.budget_bytes = inspection.budget_bytes;
    set_sizes(inspection, unbounded_memory_plan(*machine.device, definition.plan, request));
    set_sizes(inspection, plan_memory(*machine.device, definition.plan, request));
  });
  set_partly_read(inspection, definition);
  attempt([&] { load_text(folder, definition, options); });
  return inspection;
}

}  // namespace

struct Engine::Impl : Machine {
  explicit Impl(const EngineOptions& options) : Machine(open_device(options), options.memory_bytes) {}
};

Engine::Engine(const EngineOptions& options) {
  check_between("threads", options.threads, 0, kMostThreads);
  check_at_least("memory_bytes", options.memory_bytes, 0);
  impl_ = with_resources([&] { return std::make_shared<Impl>(options); });
}

Model Engine::load(const std::filesystem::path& folder, const LoadOptions& options,
                   const Monitor& monitor) const {
  auto model = std::make_shared<Internals::Impl<Model>>();
  model->machine = impl_;
  with_resources([&] { fill(*model, folder, options, monitor); });
  return Internals::wrap<Model>(std::move(model));
}

Inspection Engine::inspect(const std::filesystem::path& folder, const LoadOptions& options) const {
  return with_resources([&] { return inspect_on(*impl_, folder, options); });
}

std::string Engine::device_name() const {
  return impl_->device->name();
}

double Engine::measure_bandwidth() const {
  return with_resources([&] { return impl_->device->measure_bandwidth(); });
}

}  // namespace ingot
