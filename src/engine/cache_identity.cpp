#include "engine/cache_identity.hpp"

#include "base/build_id.hpp"
#include "base/fail.hpp"
#include "checkpoint/adapter/adapter.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "device/cpu/cpu_device.hpp"
#include "plan/placement.hpp"

namespace ingot {

Sha256 cache_identity(const Device& device, const Checkpoint& checkpoint, std::span<const Adapter> adapters,
                      const LoadOptions& options, const Plan& plan, const MemoryPlan& memory) {
  std::string facts;
  const auto add = [&](const std::string& fact) { facts += fmt::format("{}:{}", fact.size(), fact); };

  const std::string build = build_id();
  if (build.empty())
    fail(ErrorCode::unsupported, "cannot keep the prefix cache on disk: this build of ingot has no id");
  add(build);
  add(device.arithmetic());
  // Where their number follows the free memory, rounding varies from step to step anyway.
  if (const size_t layers = experts_on_cpu(plan).size();
      layers > 0 && device.cpu_experts() == CpuExperts::if_asked)
    add(fmt::format("cpu experts {} {}", layers, cpu_instruction_sets().front()));

  CheckpointWatch files;
  checkpoint.add_files_to(files);
  add(files.fingerprint());
  add(checkpoint.config().json());
  // All of them, since a projection that any adapter updates may be lowered otherwise, and so round
  // otherwise.
  for (const Adapter& adapter : adapters) {
    CheckpointWatch own;
    add_adapter_files(adapter.folder, own);
    add(fmt::format("adapter {} {}", adapter.random_rank, own.fingerprint()));
  }

  add(fmt::format("options {} {} {} {} {} {}", static_cast<int>(options.quantize), memory.options.int8_cache,
                  options.random_weights, options.image_tokens.value_or(-1), plan.tower.has_value(),
                  plan.draft.has_value()));
  for (const GroupLayout& group : memory.groups)
    add(fmt::format("group {} {} {}", group.window, group.page_tokens, group.page_bytes));
  add(fmt::format("state {}", memory.state_bytes));
  return sha256_of({std::as_bytes(std::span(facts))});
}

}  // namespace ingot
