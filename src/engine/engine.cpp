#include "ingot/engine.hpp"

#include <algorithm>
#include <future>

#include "base/current_error.hpp"
#include "base/fail.hpp"
#include "base/system.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "engine/checks.hpp"
#include "engine/devices.hpp"
#include "engine/fitting.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"
#include "engine/opening.hpp"
#include "engine/sources.hpp"

namespace ingot {
namespace {

constexpr int kMostThreads = 1024;

/// Runs `work`, which takes memory and threads from the system.
template <class Work>
auto with_resources(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw current_error();
  } catch (const std::system_error& error) {
    fail(ErrorCode::io, "{}", error.what());
  }
}

/// `plan` and `memory` must outlive the result.
Worker::Compile compiler(const Device& device, const Plan& plan, const MemoryPlan& memory) {
  return [&](const Monitor& monitor) {
    std::vector<int> pages;
    for (const GroupLayout& group : memory.groups) pages.push_back(group.pages);
    return device.compile(plan, memory.options, pages, monitor);
  };
}

SchedulerOptions scheduler_options(const Plan& plan, const MemoryPlan& memory) {
  return {.limits = memory.options.limits,
          .groups = memory.groups,
          .states = memory.states(),
          .longest_short = plan.longest_short};
}

void start_worker(LoadedModel& model, const ModelDefinition& definition,
                  const std::optional<OpenedModel>& draft, const LoadOptions& options,
                  const Monitor& monitor) {
  const Device& device = *model.machine->device;
  SchedulerOptions scheduling = scheduler_options(definition.plan, model.memory->plan());
  scheduling.max_waiting = options.max_waiting;
  scheduling.images = image_layout(definition.plan);
  scheduling.drafts = draft_options(device, definition, options);
  std::optional<Worker::Draft> guessing;
  if (draft) {
    const MemoryPlan& memory = model.draft_memory->plan();
    scheduling.drafts.model = draft_traits(draft->definition, memory, definition, scheduling.drafts.costs);
    guessing = {scheduler_options(draft->definition.plan, memory),
                compiler(device, draft->definition.plan, memory)};
  }
  model.worker.emplace(scheduling, compiler(device, definition.plan, model.memory->plan()), monitor,
                       guessing);
}

void start_encoder(LoadedModel& model, const ModelDefinition& definition, const LoadOptions& options,
                   const Monitor& monitor) {
  const Device& device = *model.machine->device;
  const MemoryPlan& memory = model.memory->plan();
  const StepLimits& limits = memory.options.limits;
  const EncoderDefinition& encoder = definition.encoder.value();
  model.encoder.emplace(
      encoder, EncoderInput(encoder, model.text.tokenizer(), model.vocabulary_size, model.context_tokens()),
      EncoderLayout{.step_rows = std::min(limits.rows, device.preferred_limits().rows),
                    .step_texts = limits.segments,
                    .page_tokens = memory.groups[0].page_tokens,
                    .max_waiting = options.max_waiting},
      compiler(device, definition.plan, memory), monitor);
}

/// Takes the model's part of the budget.
void lease_memory(LoadedModel& model, const OpenedModel& opened, const std::optional<OpenedModel>& draft) {
  Machine& machine = *model.machine;
  MemoryRequest request = opened.memory;
  if (draft) {
    model.draft_memory.emplace(machine.budget, draft->definition.plan, draft->memory);
    // With none left, a budget of 0 would stand for the whole.
    request.budget_bytes =
        std::max<int64_t>(request.budget_bytes - model.draft_memory->plan().total_bytes(), 1);
  }
  try {
    model.memory.emplace(machine.budget, opened.definition.plan, request);
  } catch (const Error&) {
    model.draft_memory.reset();  // What would fit is judged by the budget as it was.
    throw;
  }
}

void fill(LoadedModel& model, const Checkpoints& checkpoints, const LoadOptions& options,
          const Monitor& monitor) {
  const Machine& machine = *model.machine;
  machine.note_shortfalls(monitor);
  CheckpointWatch files;
  checkpoints.model->add_files_to(files);
  if (checkpoints.draft) checkpoints.draft->add_files_to(files);
  const OpenedModel opened = open_within(machine, checkpoints, options, monitor);
  const ModelDefinition& definition = opened.definition;
  check_context(definition, options);
  std::optional<OpenedModel> draft;
  with_suggestions(machine, checkpoints, options, [&] {
    draft = open_draft(*machine.device, opened, checkpoints, options);
    lease_memory(model, opened, draft);
  });
  machine.note_shortfalls(opened.memory, model.memory->plan(), monitor);
  model.vocabulary_size = definition.vocabulary_size;
  model.native_context_tokens = definition.context_tokens;
  model.context_shrunk = options.context_tokens == 0 && model.context_tokens() < definition.context_tokens;
  model.defaults = definition.sampling;
  model.reply_defaults = definition.reply_defaults;

  // The tokenizer loads beside the weights, and stops them if it turns out to be bad.
  const std::shared_future<ModelText> text =
      std::async(std::launch::async, [&] { return load_text(*checkpoints.model, definition, options); });
  const auto watch = [&](const Progress& progress) {
    if (text.wait_for(std::chrono::seconds(0)) == std::future_status::ready) static_cast<void>(text.get());
    report(monitor, progress);
  };
  if (definition.encoder) {
    model.text = text.get();
    start_encoder(model, definition, options, {watch, monitor.cancel});
  } else {
    start_worker(model, definition, draft, options, {watch, monitor.cancel});
    model.text = text.get();
    model.images = ModelImages(definition, model.memory->plan().image_tokens, opened.memory.budget_bytes,
                               model.text.has_tokenizer() ? &model.text.tokenizer() : nullptr);
  }
  files.check_unchanged();
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
}

std::vector<Inspection::WeightGroup> group_weights(const ModelDefinition& definition, const Device& device) {
  std::vector<Inspection::WeightGroup> groups;
  for (const WeightPtr& weight : matrices_of(definition.plan)) {
    std::string format = describe(weight->format());
    if (const auto stored = stored_type_of(definition, *weight))
      format = fmt::format("{} as {}", *stored, format);
    const Inspection::WeightGroup key{format, device.kernel_for(*weight)};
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
  const StoredBytes stored = stored_bytes(definition);
  const auto held = static_cast<double>(inspection.weight_bytes);
  inspection.lookup_bytes = static_cast<int64_t>(held * stored.tables / stored.all);
  inspection.expert_bytes = static_cast<int64_t>(held * stored.experts / stored.all);
  inspection.expert_share = stored.expert_share;
}

void set_abilities(Inspection& inspection, const ModelText& text) {
  if (!text.has_tokenizer() || inspection.task != Task::generate) return;
  inspection.can_infill = text.tokenizer().can_infill();
  inspection.can_reason = text.can_reason();
  try {
    inspection.can_chat = !text.encode(Chat().add("user", "a")).tokens.empty();
  } catch (const Error&) {
    inspection.can_chat = false;
  }
}

Inspection inspect_on(const Machine& machine, const Checkpoints& checkpoints, const LoadOptions& options) {
  Inspection inspection{.budget_bytes = machine.budget.left_bytes()};
  const Monitor monitor{
      .on_notice = [&](std::string_view notice) { inspection.notices.emplace_back(notice); }};
  machine.note_shortfalls(monitor);
  OpenedModel opened;
  try {
    opened = open_within(machine, checkpoints, options, monitor);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    inspection.obstacles.emplace_back(error.what());
    return inspection;
  }
  const ModelDefinition& definition = opened.definition;
  inspection.budget_bytes = opened.memory.budget_bytes;
  inspection.family = definition.family;
  inspection.parameters = definition.parameters;
  inspection.hidden_size = definition.hidden_size;
  inspection.vocabulary_size = definition.vocabulary_size;
  inspection.tied_head = definition.tied_head;
  inspection.context_tokens = definition.context_tokens;
  inspection.layers = definition.layers;
  if (definition.encoder) inspection.task = definition.encoder->settings.task();
  inspection.draft_layer = definition.draft_layer;

  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!is_about_the_model(error)) throw;
      inspection.obstacles.emplace_back(error.what());
      if (error.code() == ErrorCode::out_of_memory)
        inspection.suggestions = suggest_fits(machine, checkpoints, options);
    }
  };
  attempt([&] {
    inspection.weights = group_weights(definition, *machine.device);
    inspection.attention = machine.device->attention_for(definition.plan, opened.memory.int8_cache);
    check_context(definition, options);
    MemoryRequest request = opened.memory;
    set_sizes(inspection, unbounded_memory_plan(*machine.device, definition.plan, request));
    if (const std::optional<OpenedModel> draft = open_draft(*machine.device, opened, checkpoints, options)) {
      request.budget_bytes -=
          plan_memory(*machine.device, draft->definition.plan, draft->memory).total_bytes();
    }
    const MemoryPlan memory = plan_memory(*machine.device, definition.plan, request);
    set_sizes(inspection, memory);
    // An encoder has no cache to give up.
    inspection.needed_bytes =
        opened.memory.budget_bytes - request.budget_bytes +
        (definition.encoder ? memory.total_bytes() : modest_bytes(*machine.device, definition.plan, request));
    machine.note_shortfalls(opened.memory, memory, monitor);
  });
  set_partly_read(inspection, definition);
  attempt([&] { set_abilities(inspection, load_text(*checkpoints.model, definition, options)); });
  return inspection;
}

}  // namespace

struct Engine::Impl : Machine {
  explicit Impl(const EngineOptions& options) : Machine(open_device(options), options.memory_bytes) {}
};

Engine::Engine(const EngineOptions& options) {
  check_between("threads", options.threads, 0, kMostThreads);
  check_at_least("memory_bytes", options.memory_bytes, 0);
  check_at_least("device_index", options.device_index, 0);
  fit_malloc_to_address_limit();
  impl_ = with_resources([&] { return std::make_shared<Impl>(options); });
}

Model Engine::load(const std::filesystem::path& folder, const LoadOptions& options,
                   const Monitor& monitor) const {
  return with_resources([&] {
    auto model = std::make_shared<Internals::Impl<Model>>();
    model->machine = impl_;
    fill(*model, Checkpoints(folder, options), options, monitor);
    return Internals::wrap<Model>(std::move(model));
  });
}

Inspection Engine::inspect(const std::filesystem::path& folder, const LoadOptions& options) const {
  return with_resources([&] { return inspect_on(*impl_, Checkpoints(folder, options), options); });
}

Model Engine::open(std::string_view model, const HubOptions& hub, const LoadOptions& options,
                   const Monitor& monitor) const {
  if (options.random_weights) return load(model, options, monitor);
  LoadOptions located = options;
  const std::filesystem::path folder = with_resources([&] {
    const Sources sources(model, hub, options, monitor);
    sources.check_before_download(*impl_, options);
    if (sources.draft) located.draft = sources.draft->fetch();
    return sources.model.fetch();
  });
  return load(folder, located, monitor);
}

Inspection Engine::preview(std::string_view model, const HubOptions& hub, const LoadOptions& options,
                           const Monitor& monitor) const {
  if (options.random_weights) return inspect(model, options);
  return with_resources([&] {
    std::optional<Sources> sources;
    try {
      sources.emplace(model, hub, options, monitor);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      return Inspection{.budget_bytes = impl_->budget.left_bytes(), .obstacles = {error.what()}};
    }
    Inspection inspection = inspect_on(*impl_, sources->open(), options);
    if (!inspection.family.empty()) sources->describe_download(inspection);
    return inspection;
  });
}

std::string Engine::device_name() const {
  return impl_->device->name();
}

int64_t Engine::spare_host_bytes() const {
  return impl_->spare_host_bytes();
}

double Engine::measure_bandwidth() const {
  return with_resources([&] { return impl_->device->measure_bandwidth(); });
}

}  // namespace ingot
