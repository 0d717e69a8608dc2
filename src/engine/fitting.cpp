#include "engine/fitting.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "checkpoint/byte_source.hpp"
#include "engine/expert_placement.hpp"
#include "plan/placement.hpp"

namespace ingot {
namespace {

/// A larger budget is suggested with room for this context, unless another was asked for.
constexpr int kUsefulTokens = 4096;

/// Plans loads that differ from one that does not fit.
class Trials {
 public:
  Trials(const Machine& machine, const Checkpoints& checkpoints)
      : machine_(machine), checkpoints_(checkpoints) {}

  /// The context that a load would get. Nothing if it would be refused, as quantizing twice is.
  std::optional<int> context_with(const LoadOptions& options, int64_t budget_bytes = 0) const {
    try {
      OpenedModel model = open_within(machine_, checkpoints_, options, {});
      if (budget_bytes > 0) model.memory.budget_bytes = budget_bytes;
      return plan_beside_draft(*machine_.device, model, checkpoints_, options).options.context_tokens;
    } catch (const Error& error) {
      if (!is_about_the_model(error)) throw;
      return std::nullopt;
    }
  }

  /// `change` has made `options`. It is suggested alone if that is enough, or else with a shorter context.
  std::optional<std::string> suggest(const std::string& change, LoadOptions options) const {
    if (const std::optional<int> tokens = context_with(options))
      return options.context_tokens > 0 ? change
                                        : fmt::format("{} (a context of {} tokens)", change, *tokens);
    const int asked = std::exchange(options.context_tokens, 0);
    if (asked == 0) return std::nullopt;
    options.context_tokens = std::min(context_with(options).value_or(0), asked);
    if (options.context_tokens == 0 || !context_with(options)) return std::nullopt;
    return fmt::format("{}{}--context {}", change, change.empty() ? "" : " ", options.context_tokens);
  }

  /// If the budget is the caller's choice, and the device has room for one that would do.
  std::optional<std::string> suggest_budget(const LoadOptions& options) const {
    constexpr int64_t kMebibyte = 1 << 20;
    if (machine_.budget.is_all_that_is_free()) return std::nullopt;
    OpenedModel model = open_within(machine_, checkpoints_, options, {});
    if (options.context_tokens == 0)
      model.memory.context_tokens = std::min(model.memory.context_tokens, kUsefulTokens);
    const int64_t free_bytes = Budget(*machine_.device, 0).left_bytes();
    const int64_t own_bytes =
        unbounded_memory_plan(*machine_.device, model.definition.plan, model.memory).total_bytes();
    // A draft needs more than the model's own.
    for (int64_t size = ceil_div(own_bytes, kMebibyte); size * kMebibyte <= free_bytes;
         size += ceil_div<int64_t>(size, 4)) {
      if (context_with(options, size * kMebibyte)) return fmt::format("--memory {}M", size);
    }
    return std::nullopt;
  }

  /// The count that would be chosen, if it was not left open.
  std::optional<std::string> suggest_cpu_experts(LoadOptions options) const {
    const CpuExperts help = machine_.device->cpu_experts();
    if (help < CpuExperts::if_asked || (help == CpuExperts::if_needed && !options.cpu_experts))
      return std::nullopt;
    const int asked = std::exchange(options.cpu_experts, 0).value_or(0);
    OpenedModel model = open_within(machine_, checkpoints_, options, {});
    place_experts_to_fit(*machine_.device, model, model.memory.budget_bytes);
    const auto layers = static_cast<int>(experts_on_cpu(model.definition.plan).size());
    options.cpu_experts = layers;
    return layers != asked ? suggest(fmt::format("--cpu-experts {}", layers), options) : std::nullopt;
  }

  bool fits_without_draft(const LoadOptions& options) const {
    try {
      const OpenedModel model = open_within(machine_, checkpoints_, options, {});
      plan_memory(*machine_.device, model.definition.plan, model.memory);
      return true;
    } catch (const Error& error) {
      if (!is_about_the_model(error)) throw;
      return false;
    }
  }

 private:
  const Machine& machine_;
  const Checkpoints& checkpoints_;
};

}  // namespace

MemoryPlan plan_beside_draft(const Device& device, const OpenedModel& model, const Checkpoints& checkpoints,
                             const LoadOptions& options) {
  MemoryRequest request = model.memory;
  if (const std::optional<OpenedModel> draft = open_draft(device, model, checkpoints, options))
    request.budget_bytes -= plan_memory(device, draft->definition.plan, draft->memory).total_bytes();
  return plan_memory(device, model.definition.plan, request);
}

std::vector<std::string> suggest_fits(const Machine& machine, const Checkpoints& checkpoints,
                                      const LoadOptions& options) {
  const Trials trials(machine, checkpoints);
  std::vector<std::string> suggestions;
  const auto add = [&](std::optional<std::string> suggestion) {
    if (suggestion && !suggestion->empty()) suggestions.push_back(std::move(*suggestion));
  };
  const auto with = [&](auto LoadOptions::*member, auto value) {
    LoadOptions changed = options;
    changed.*member = value;
    return changed;
  };
  // Those that leave the replies as they are come first.
  add(trials.suggest_budget(options));
  add(trials.suggest_cpu_experts(options));
  if (checkpoints.draft && trials.fits_without_draft(options)) add("no --draft");
  if (options.context_tokens > 0) add(trials.suggest("", options));
  if (options.image_tokens > 0) add(trials.suggest("--image-tokens 0", with(&LoadOptions::image_tokens, 0)));
  if (options.context_tokens > 0 && options.kv_type != KvType::int8 &&
      trials.context_with(with(&LoadOptions::kv_type, KvType::int8))) {
    add("--kv-dtype int8");
  }
  if (options.quantize == Quantization::none)
    add(trials.suggest("--quantize int8", with(&LoadOptions::quantize, Quantization::int8)));
  if (options.quantize != Quantization::int4)
    add(trials.suggest("--quantize int4", with(&LoadOptions::quantize, Quantization::int4)));
  return suggestions;
}

void with_suggestions(const Machine& machine, const Checkpoints& checkpoints, const LoadOptions& options,
                      const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    std::string advice;
    for (const std::string& suggestion : suggest_fits(machine, checkpoints, options))
      advice += (advice.empty() ? "; it would fit with " : ", or with ") + suggestion;
    if (advice.empty()) advice = "; this device needs a smaller model";
    fail(error.code(), "{}{}{}", error.what(), machine.budget_cause(), advice);
  }
}

}  // namespace ingot
