#include "engine/inspection.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "device/cpu/cpu_device.hpp"
#include "plan/placement.hpp"

namespace ingot {
namespace {

std::vector<Inspection::WeightGroup> group_weights(const ModelDefinition& definition, const Device& device) {
  std::vector<Inspection::WeightGroup> groups;
  std::set<WeightPtr> on_cpu;
  for (const op::Experts* op : experts_on_cpu(definition.plan))
    on_cpu.insert({op->gate.weight, op->up.weight, op->down.weight});
  const std::unique_ptr<Device> cpu = on_cpu.empty() ? nullptr : make_cpu_device(1);
  for (const WeightPtr& weight : matrices_of(definition.plan)) {
    std::string format = describe(weight->format());
    if (const auto stored = stored_type_of(definition, *weight))
      format = fmt::format("{} as {}", *stored, format);
    const Inspection::WeightGroup key{format, on_cpu.contains(weight)
                                                  ? cpu->kernel_for(*weight) + ", on the CPU"
                                                  : device.kernel_for(*weight)};
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Inspection::WeightGroup& other) {
      return other.format == key.format && other.kernel == key.kernel;
    });
    if (group == groups.end()) group = groups.insert(group, key);
    ++group->tensors;
    group->parameters += int64_t{weight->rows()} * weight->columns();
  }
  return groups;
}

/// Divides `weight_bytes` in proportion to the sizes that the matrices have in a checkpoint.
void set_partly_read(Inspection& inspection, const ModelDefinition& definition) {
  const StoredBytes stored = stored_bytes(definition);
  const auto held = static_cast<double>(inspection.weight_bytes);
  const double on_device = stored.all - stored.cpu_experts;
  inspection.lookup_bytes = static_cast<int64_t>(held * stored.tables / on_device);
  inspection.expert_bytes = static_cast<int64_t>(held * (stored.experts - stored.cpu_experts) / on_device);
  inspection.cpu_expert_bytes = static_cast<int64_t>(stored.cpu_experts);
  inspection.expert_share = stored.expert_share;
}

/// A model that has an index has it in all its attention.
void set_indexed(Inspection& inspection, const Plan& plan) {
  int64_t index_bytes = 0;  // for each token; an index key has 16 bits on every device
  for (const op::ChooseBlocks* choose : plan.ops<op::ChooseBlocks>()) {
    if (choose->heads == 0) continue;
    const BlockIndex& index = plan.caches[choose->cache].index;
    index_bytes += 2 * index.key_size / index.tokens;
    inspection.indexed_tokens = std::max(inspection.indexed_tokens, (choose->chosen + 1) * index.tokens - 1);
  }
  if (index_bytes > 0) inspection.indexed_bytes_per_token = inspection.cache_bytes_per_token - index_bytes;
}

}  // namespace

void set_shape(Inspection& inspection, const OpenedModel& model) {
  const ModelDefinition& definition = model.definition;
  inspection.budget_bytes = model.memory.budget_bytes;
  inspection.family = definition.family;
  inspection.parameters = definition.parameters;
  inspection.hidden_size = definition.hidden_size;
  inspection.vocabulary_size = definition.vocabulary_size;
  inspection.tied_head = definition.tied_head;
  inspection.context_tokens = definition.context_tokens;
  inspection.layers = definition.layers;
  if (definition.encoder) inspection.task = definition.encoder->settings.task();
  inspection.cpu_experts = static_cast<int>(experts_on_cpu(definition.plan).size());
  inspection.draft_layer = definition.draft_layer;
  for (const AppliedAdapter& adapter : definition.adapters) inspection.adapters.push_back(describe(adapter));
}

void set_kernels(Inspection& inspection, const OpenedModel& model, const Device& device) {
  inspection.weights = group_weights(model.definition, device);
  inspection.attention = device.attention_for(model.definition.plan, model.memory.int8_cache);
}

void set_sizes(Inspection& inspection, const ModelDefinition& definition, const MemoryPlan& memory) {
  inspection.context_tokens = memory.options.context_tokens;
  inspection.image_tokens = memory.image_tokens;
  inspection.weight_bytes = memory.weight_bytes;
  inspection.scratch_bytes = memory.scratch_bytes;
  inspection.host_bytes = memory.host_bytes;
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
  set_indexed(inspection, definition.plan);
  set_partly_read(inspection, definition);
}

void set_draft_model(Inspection& inspection, const ModelDefinition& draft, const MemoryPlan& memory) {
  inspection.draft_model = {.family = draft.family,
                            .parameters = draft.parameters,
                            .context_tokens = memory.options.context_tokens,
                            .weight_bytes = memory.weight_bytes,
                            .memory_bytes = memory.total_bytes()};
}

void set_needs(Inspection& inspection, const OpenedModel& model, const Device& device,
               const MemoryPlan& memory) {
  const int64_t draft_bytes = inspection.draft_model ? inspection.draft_model->memory_bytes : 0;
  MemoryRequest request = model.memory;
  request.budget_bytes -= draft_bytes;
  // An encoder has no cache to give up.
  inspection.needed_bytes =
      draft_bytes + (model.definition.encoder ? memory.total_bytes()
                                              : modest_bytes(device, model.definition.plan, request));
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

}  // namespace ingot
