// What loading and inspecting a model have in common: all that comes before a weight is read.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "engine/machine.hpp"
#include "engine/model_text.hpp"
#include "ingot/engine.hpp"
#include "model/model.hpp"
#include "runtime/draft/drafting.hpp"
#include "runtime/memory/memory_plan.hpp"

namespace ingot {

/// What a load reads from.
struct Checkpoints {
  Checkpoints(const std::filesystem::path& path, const LoadOptions& options);
  Checkpoints(std::unique_ptr<const Checkpoint> main, std::unique_ptr<const Checkpoint> guesser)
      : model(std::move(main)), draft(std::move(guesser)) {}

  std::unique_ptr<const Checkpoint> model;
  std::unique_ptr<const Checkpoint> draft;  // null unless the options name one
};

struct OpenedModel {
  ModelDefinition definition;
  MemoryRequest memory;
};

/// The bytes of a model's matrices, as a checkpoint stores them.
struct StoredBytes {
  double all = 0;
  double quantized = 0;
  double tower = 0;
  double adapters = 0;
  double draft = 0;      // that only the draft layer reads
  double per_guess = 0;  // that it reads for one guess, the head included
  double tables = 0;     // of which a token reads only its own row
  double experts = 0;
  double cpu_experts = 0;   // of those
  double expert_share = 0;  // that one token chooses

  double per_token() const { return all - tower - adapters - draft - tables - experts * (1 - expert_share); }
};

StoredBytes stored_bytes(const ModelDefinition& definition);

/// Checks `options`. Where the budget is short, a draft layer is left out first. Then experts go to the CPU.
/// Last, a tower that nobody asked for is left out if it does not fit beside any draft model. `monitor` is
/// told of each.
OpenedModel open_within(const Machine& machine, const Checkpoints& checkpoints, const LoadOptions& options,
                        const Monitor& monitor);
void check_context(const ModelDefinition& definition, const LoadOptions& options);
ModelText load_text(const Checkpoint& checkpoint, const ModelDefinition& definition,
                    const LoadOptions& options);

/// Opens the draft model, if there is one, and gives it a part of the budget of `model`. Throws if that
/// is too little, or the tokenizers differ.
std::optional<OpenedModel> open_draft(const Device& device, const OpenedModel& model,
                                      const Checkpoints& checkpoints, const LoadOptions& options);

/// With any draft layer, but without the draft model.
DraftOptions draft_options(const Device& device, const ModelDefinition& definition,
                           const LoadOptions& options);
DraftModelTraits draft_traits(const ModelDefinition& draft, const MemoryPlan& memory,
                              const ModelDefinition& model, const DraftCosts& costs);

}  // namespace ingot
