#include "ingot/engine.hpp"

#include <algorithm>
#include <future>

#include "base/current_error.hpp"
#include "base/fail.hpp"
#include "base/system.hpp"
#include "checkpoint/adapter/adapter.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "engine/cache_identity.hpp"
#include "engine/checks.hpp"
#include "engine/devices.hpp"
#include "engine/fitting.hpp"
#include "engine/inspection.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"
#include "engine/opening.hpp"
#include "engine/sources.hpp"

namespace ingot {
namespace {

constexpr int kMostThreads = 1024;
constexpr int64_t kDefaultCacheDirBytes = int64_t{16} << 30;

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

void start_worker(LoadedModel& model, const Checkpoints& checkpoints, const ModelDefinition& definition,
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
  if (const auto& folder = model.machine->cache_folder) {
    check_folder_size(*folder, scheduling.groups, scheduling.states);
    scheduling.disk = {folder, cache_identity(device, *checkpoints.model, options.adapters, options,
                                              definition.plan, model.memory->plan())};
    if (draft) {
      guessing->options.disk = {folder, cache_identity(device, *checkpoints.draft, {}, options,
                                                       draft->definition.plan, model.draft_memory->plan())};
    }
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

/// All but its abilities, which take trial renderings.
Inspection inspect_loaded(const LoadedModel& model, const OpenedModel& opened,
                          const std::optional<OpenedModel>& draft) {
  const Device& device = *model.machine->device;
  Inspection inspection;
  set_shape(inspection, opened);
  set_kernels(inspection, opened, device);
  set_sizes(inspection, opened.definition, model.memory->plan());
  if (draft) set_draft_model(inspection, draft->definition, model.draft_memory->plan());
  set_needs(inspection, opened, device, model.memory->plan());
  return inspection;
}

void fill(LoadedModel& model, const Checkpoints& checkpoints, const LoadOptions& options,
          const Monitor& monitor) {
  const Machine& machine = *model.machine;
  machine.note_shortfalls(monitor);
  CheckpointWatch files;
  checkpoints.model->add_files_to(files);
  if (checkpoints.draft) checkpoints.draft->add_files_to(files);
  for (const Adapter& adapter : options.adapters) {
    model.adapters.push_back(adapter.name);
    add_adapter_files(adapter.folder, files);
  }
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
    start_worker(model, checkpoints, definition, draft, options, {watch, monitor.cancel});
    model.text = text.get();
    model.images = ModelImages(definition, model.memory->plan().image_tokens, opened.memory.budget_bytes,
                               model.text.has_tokenizer() ? &model.text.tokenizer() : nullptr);
  }
  model.inspection = inspect_loaded(model, opened, draft);
  files.check_unchanged();
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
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
  const Device& device = *machine.device;
  set_shape(inspection, opened);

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
    set_kernels(inspection, opened, device);
    check_context(definition, options);
    MemoryRequest request = opened.memory;
    set_sizes(inspection, definition, unbounded_memory_plan(device, definition.plan, request));
    if (const std::optional<OpenedModel> draft = open_draft(device, opened, checkpoints, options)) {
      const MemoryPlan own = plan_memory(device, draft->definition.plan, draft->memory);
      set_draft_model(inspection, draft->definition, own);
      request.budget_bytes -= own.total_bytes();
    }
    const MemoryPlan memory = plan_memory(device, definition.plan, request);
    set_sizes(inspection, definition, memory);
    set_needs(inspection, opened, device, memory);
    machine.note_shortfalls(opened.memory, memory, monitor);
  });
  attempt([&] {
    const ModelText text = load_text(*checkpoints.model, definition, options);
    set_abilities(inspection, text);
    if (definition.encoder) {  // It throws if the tokenizer or the template does not suit the model.
      const EncoderInput input(*definition.encoder, text.tokenizer(), definition.vocabulary_size,
                               inspection.context_tokens);
    }
  });
  return inspection;
}

}  // namespace

struct Engine::Impl : Machine {
  explicit Impl(const EngineOptions& options) : Machine(open_device(options), options.memory_bytes) {
    if (options.cache_dir.empty()) return;
    cache_folder = std::make_shared<EntryFolder>(
        options.cache_dir, options.cache_dir_bytes > 0 ? options.cache_dir_bytes : kDefaultCacheDirBytes);
  }
};

Engine::Engine(const EngineOptions& options) {
  check_between("threads", options.threads, 0, kMostThreads);
  check_at_least("memory_bytes", options.memory_bytes, 0);
  check_at_least("device_index", options.device_index, 0);
  check_at_least("cache_dir_bytes", options.cache_dir_bytes, 0);
  if (options.cache_dir_bytes > 0 && options.cache_dir.empty())
    fail(ErrorCode::invalid_argument, "a size was given for the prefix cache on disk, but no folder");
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
