#include "engine/opening.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "checkpoint/folder/folder_checkpoint.hpp"
#include "engine/checks.hpp"
#include "engine/expert_placement.hpp"
#include "plan/placement.hpp"

namespace ingot {
namespace {

constexpr int kMostRunning = 1 << 16;
/// Of the experts that a draft chooses, about this part are not read for the rows before it anyway.
constexpr double kFreshExperts = 0.75;
/// About how many times as fast a GPU reads its memory as a CPU does.
constexpr double kCpuSlowness = 15;

OpenedModel open_checked(int64_t budget_bytes, const Checkpoint& checkpoint, const LoadOptions& options,
                         bool draft_layer = false) {
  check_at_least("context_tokens", options.context_tokens, 0);
  check_between("max_running", options.max_running, 0, kMostRunning);
  check_at_least("max_waiting", options.max_waiting, 0);
  check_at_least("image_tokens", options.image_tokens.value_or(0), 0);
  check_at_least("cpu_experts", options.cpu_experts.value_or(0), 0);
  ModelOptions model_options{.random_weights = options.random_weights,
                             .image_tokens = options.image_tokens,
                             .draft_layer = draft_layer,
                             .adapters = options.adapters};
  if (options.quantize != Quantization::none) {
    model_options.quantize_bits = options.quantize == Quantization::int4 ? 4 : 8;
    model_options.quantize_fp8 = options.quantize == Quantization::fp8;
  }
  OpenedModel model{open_model(checkpoint, model_options)};
  const bool native = options.context_tokens == 0;
  const std::optional<EncoderDefinition>& encoder = model.definition.encoder;
  model.memory = {.budget_bytes = budget_bytes,
                  .context_tokens = native ? model.definition.context_tokens : options.context_tokens,
                  .context_may_shrink = native && !(encoder && encoder->positions),
                  .max_running = options.max_running,
                  .int8_cache = options.kv_type == KvType::int8,
                  .image_tokens = model.definition.image_tokens,
                  .images_may_shrink = !options.image_tokens,
                  .whole_texts = encoder.has_value()};
  return model;
}

/// One may have more added tokens than the other.
void check_same_tokenizer(const Checkpoint& model, const Checkpoint& draft) {
  const Tokenizer ours = load_tokenizer(model);
  const Tokenizer theirs = load_tokenizer(draft);
  for (Token token = 0; token < std::min(ours.size(), theirs.size()); ++token) {
    if (ours.token_bytes(token) == theirs.token_bytes(token)) continue;
    fail(ErrorCode::invalid_argument, "its tokenizer differs from the model's, first at token {}", token);
  }
}

/// Its weights, and of what all weights leave, the part that gives both models room for as many tokens.
int64_t draft_budget(const Device& device, const OpenedModel& model, const OpenedModel& draft) {
  const MemoryPlan large = unbounded_memory_plan(device, model.definition.plan, model.memory);
  const MemoryPlan small = unbounded_memory_plan(device, draft.definition.plan, draft.memory);
  const auto rest = [](const MemoryPlan& plan) {
    return static_cast<double>(plan.total_bytes() - plan.weight_bytes);
  };
  const auto left = static_cast<double>(model.memory.budget_bytes - large.weight_bytes - small.weight_bytes);
  return std::max<int64_t>(
      small.weight_bytes +
          static_cast<int64_t>(left < 0 ? left : left * rest(small) / (rest(small) + rest(large))),
      1);
}

/// A draft, with its part of the budget of `model`.
OpenedModel open_beside(const Device& device, const OpenedModel& model, const Checkpoint& checkpoint,
                        LoadOptions options) {
  options.context_tokens = 0;
  options.image_tokens = 0;
  options.adapters.clear();
  OpenedModel draft = open_checked(0, checkpoint, options);
  draft.memory.context_tokens = std::min(draft.memory.context_tokens, model.memory.context_tokens);
  draft.memory.budget_bytes = draft_budget(device, model, draft);
  return draft;
}

/// The part of the machine's budget that `model` and its draft may plan with.
int64_t budget_for(const Machine& machine, const OpenedModel& model, const Checkpoints& checkpoints,
                   const LoadOptions& options) {
  if (!machine.spares_desktop()) return model.memory.budget_bytes;
  const Device& device = *machine.device;
  try {
    int64_t needed_bytes = modest_bytes(device, model.definition.plan, model.memory);
    if (checkpoints.draft) {
      const OpenedModel draft = open_beside(device, model, *checkpoints.draft, options);
      needed_bytes += modest_bytes(device, draft.definition.plan, draft.memory);
    }
    return machine.sparing_bytes(needed_bytes);
  } catch (const Error&) {
    return model.memory.budget_bytes;  // The caller meets the error again, and knows whom to blame.
  }
}

/// Whether memory is short for `model` and its draft together. Other errors are for the caller to meet again.
bool lacks_memory(const Device& device, const OpenedModel& model, const Checkpoints& checkpoints,
                  const LoadOptions& options) {
  try {
    MemoryRequest request = model.memory;
    if (checkpoints.draft) {
      const OpenedModel draft = open_beside(device, model, *checkpoints.draft, options);
      request.budget_bytes -= plan_memory(device, draft.definition.plan, draft.memory).total_bytes();
    }
    plan_memory(device, model.definition.plan, request);
    return false;
  } catch (const Error& error) {
    return error.code() == ErrorCode::out_of_memory;
  }
}

/// Whether a model that has a draft layer would be left too little memory to be of use.
bool crowds_out(const Device& device, const OpenedModel& model) {
  try {
    return modest_bytes(device, model.definition.plan, model.memory) > model.memory.budget_bytes;
  } catch (const Error&) {
    return false;  // The caller meets the error again.
  }
}

/// Places experts on the CPU if the options leave that open, and sizes steps for those that are there.
void settle_experts(const Device& device, OpenedModel& model, const Checkpoints& checkpoints,
                    const LoadOptions& options) {
  if (device.cpu_experts() < CpuExperts::if_asked || routed_layers(model.definition.plan) == 0) return;
  try {
    int64_t budget_bytes = model.memory.budget_bytes;
    if (checkpoints.draft) {
      const OpenedModel draft = open_beside(device, model, *checkpoints.draft, options);
      budget_bytes -= modest_bytes(device, draft.definition.plan, draft.memory);
    }
    if (!options.cpu_experts && device.cpu_experts() == CpuExperts::if_needed)
      place_experts_to_fit(device, model, budget_bytes);
    ask_for_large_steps(device, model, budget_bytes);
  } catch (const Error&) {
    return;  // The caller meets the error again.
  }
}

/// Empty if it has none that can be read.
std::string chat_template_of(const std::function<ChatSources()>& read) {
  try {
    return read().main.text;
  } catch (const Error&) {
    return {};
  }
}

/// Trainers save the tokenizer's files beside an adapter, mostly as they found them.
void note_other_templates(const Checkpoint& model, const LoadOptions& options, const Monitor& monitor) {
  for (const Adapter& adapter : options.adapters) {
    if (adapter.folder.empty() || !monitor.on_notice) continue;
    const std::string own = chat_template_of(
        [&] { return open_folder(adapter.folder, /*may_be_config=*/false)->chat_templates(); });
    if (own.empty() || own == chat_template_of([&] { return model.chat_templates(); })) continue;
    notify(monitor, "adapter {} has a chat template of its own, which is not used", adapter.name);
  }
}

}  // namespace

Checkpoints::Checkpoints(const std::filesystem::path& path, const LoadOptions& options)
    : model(open_checkpoint(path, /*may_be_config=*/options.random_weights)),
      draft(options.draft.empty() ? nullptr : open_checkpoint(options.draft, options.random_weights)) {}

StoredBytes stored_bytes(const ModelDefinition& definition) {
  const auto size = [](const WeightPtr& weight) {
    return static_cast<double>(weight->rows() * weight->stored_row_bytes());
  };
  const auto size_of_experts = [&](const op::Experts& op) {
    return (op.gate.weight ? size(op.gate.weight) : 0) + size(op.up.weight) + size(op.down.weight);
  };
  const auto share_of = [](const op::Experts& op) {
    return static_cast<double>(op.router.chosen) / op.count();
  };
  const Plan& plan = definition.plan;
  StoredBytes bytes;
  for (const WeightPtr& weight : matrices_of(plan)) {
    bytes.all += size(weight);
    if (weight->format().quantized()) bytes.quantized += size(weight);
  }
  for (const AppliedAdapter& adapter : definition.adapters)
    bytes.adapters += static_cast<double>(adapter.bytes);
  bytes.all += bytes.adapters;
  for (const WeightPtr& weight : matrices_of({.tower = plan.tower})) bytes.tower += size(weight);
  if (plan.draft) {
    for (const WeightPtr& weight : matrices_of({.draft = plan.draft})) {
      if (weight != definition.spec.embedding && weight != definition.spec.head.weight)
        bytes.draft += size(weight);
    }
    bytes.per_guess = bytes.draft + size(definition.spec.head.weight);
    if (const auto* routed = std::get_if<op::Experts>(&definition.spec.draft.value().layer.feed_forward))
      bytes.per_guess -= size_of_experts(*routed) * (1 - share_of(*routed));
  }
  for (const Graph* graph : {&plan.decoder, &plan.head}) {
    for (const Node& node : graph->nodes) {
      if (const auto* embed = std::get_if<op::Embed>(&node.op)) {
        const bool is_head = definition.tied_head && &node == &plan.decoder.nodes.front();
        if (!is_head) bytes.tables += size(embed->table);
      } else if (const auto* routed = std::get_if<op::Experts>(&node.op)) {
        bytes.experts += size_of_experts(*routed);
        if (routed->on_cpu) bytes.cpu_experts += size_of_experts(*routed);
        bytes.expert_share = share_of(*routed);
      }
    }
  }
  return bytes;
}

OpenedModel open_within(const Machine& machine, const Checkpoints& checkpoints, const LoadOptions& options,
                        const Monitor& monitor) {
  check_at_least("budget_bytes", options.budget_bytes, 0);
  const int64_t most_bytes =
      std::min(machine.budget.left_bytes(), options.budget_bytes > 0 ? options.budget_bytes : INT64_MAX);
  const Device& device = *machine.device;
  const auto open = [&](int64_t bytes, const LoadOptions& chosen, bool draft_layer = false) {
    OpenedModel opened = open_checked(bytes, *checkpoints.model, chosen, draft_layer);
    place_experts(device, opened, options.cpu_experts.value_or(0));
    opened.memory.host_budget_bytes = less_margin(machine.spare_host_bytes());
    return opened;
  };
  OpenedModel model = open(most_bytes, options, /*draft_layer=*/options.speculate && !checkpoints.draft);
  const int64_t budget_bytes =
      options.budget_bytes > 0 ? most_bytes : budget_for(machine, model, checkpoints, options);
  model.memory.budget_bytes = budget_bytes;
  std::string draft_layer = model.definition.draft_layer;
  if (model.definition.plan.draft && crowds_out(device, model)) {
    model = open(budget_bytes, options);
    draft_layer = "not used: the memory budget has no room for it";
  }
  settle_experts(device, model, checkpoints, options);
  if (model.definition.plan.tower && !model.definition.encoder && !options.image_tokens &&
      lacks_memory(device, model, checkpoints, options)) {
    LoadOptions blind = options;
    blind.image_tokens = 0;
    model = open(budget_bytes, blind);
    settle_experts(device, model, checkpoints, options);
    model.definition.no_images = "the memory budget has no room for its vision tower";
    if (!lacks_memory(device, model, checkpoints, options)) {
      notify(monitor, "the model reads no images, as its vision tower does not fit a memory budget of {}{}",
             format_bytes(budget_bytes), machine.budget_cause());
    }
  }
  model.definition.draft_layer = draft_layer;
  if (!draft_layer.empty() && !model.definition.plan.draft)
    notify(monitor, "the model's draft layer is {}", draft_layer);
  if (const size_t moved = experts_on_cpu(model.definition.plan).size();
      moved > 0 && !options.cpu_experts && !lacks_memory(device, model, checkpoints, options)) {
    notify(monitor, "the experts of {} of {} layers run on the CPU, to fit a memory budget of {}", moved,
           routed_layers(model.definition.plan), format_bytes(budget_bytes));
  }
  note_other_templates(*checkpoints.model, options, monitor);
  if (options.budget_bytes == 0) model.memory.spare_bytes = machine.spare_bytes();
  return model;
}

void check_context(const ModelDefinition& definition, const LoadOptions& options) {
  if (options.context_tokens <= definition.context_tokens) return;
  fail(ErrorCode::invalid_argument, "a context of {} tokens was asked for, but the model allows {}",
       options.context_tokens, definition.context_tokens);
}

ModelText load_text(const Checkpoint& checkpoint, const ModelDefinition& definition,
                    const LoadOptions& options) {
  if (options.random_weights) return ModelText(definition.end_tokens);
  return {checkpoint, definition.end_tokens, definition.vocabulary_size};
}

std::optional<OpenedModel> open_draft(const Device& device, const OpenedModel& model,
                                      const Checkpoints& checkpoints, const LoadOptions& options) {
  if (!checkpoints.draft) return std::nullopt;
  if (!options.speculate)
    fail(ErrorCode::invalid_argument, "a draft model was given, but speculation is off");
  try {
    OpenedModel draft = open_beside(device, model, *checkpoints.draft, options);
    if (model.definition.encoder || draft.definition.encoder)
      fail(ErrorCode::invalid_argument, "an encoder neither makes guesses nor takes them");
    if (!options.random_weights) check_same_tokenizer(*checkpoints.model, *checkpoints.draft);
    plan_memory(device, draft.definition.plan, draft.memory);
    return draft;
  } catch (const Error& error) {
    fail(error.code(), "cannot draft with {}: {}", checkpoints.draft->name(), error.what());
  }
}

DraftOptions draft_options(const Device& device, const ModelDefinition& definition,
                           const LoadOptions& options) {
  const StoredBytes bytes = stored_bytes(definition);
  DraftCosts costs =
      device.draft_costs(bytes.quantized > (bytes.all - bytes.tower - bytes.adapters - bytes.tables) / 2);
  const double fresh = kFreshExperts * (1 - bytes.expert_share);
  const double slower = (kCpuSlowness - 1) * bytes.cpu_experts * bytes.expert_share;
  costs.row +=
      (1 - costs.row) * fresh * (bytes.experts * bytes.expert_share + slower) / (bytes.per_token() + slower);
  // The recurrent state is written after each draft.
  for (const RecurrentState& state : definition.plan.states)
    costs.row += static_cast<double>(sizeof(float) * state.matrix_values()) / bytes.per_token();
  DraftOptions drafts{.enabled = options.speculate, .costs = costs};
  if (definition.plan.draft) {
    drafts.model = {.step_cost = bytes.per_guess / bytes.per_token() +
                                 costs.step / static_cast<double>(definition.layers.size()),
                    .context_tokens = definition.context_tokens,
                    .vocabulary_size = definition.vocabulary_size,
                    .is_layer = true,
                    .has_state = definition.plan.draft_has_state()};
  }
  return drafts;
}

DraftModelTraits draft_traits(const ModelDefinition& draft, const MemoryPlan& memory,
                              const ModelDefinition& model, const DraftCosts& costs) {
  // Where a step has a fixed cost, a small model pays it too, for each of its layers.
  const double layers = static_cast<double>(draft.layers.size()) / static_cast<double>(model.layers.size());
  return {
      .step_cost = stored_bytes(draft).per_token() / stored_bytes(model).per_token() + costs.step * layers,
      .context_tokens = memory.options.context_tokens,
      .vocabulary_size = std::min(draft.vocabulary_size, model.vocabulary_size)};
}

}  // namespace ingot
