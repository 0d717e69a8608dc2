// Fills in the parts of an `Inspection`, for a model that is inspected and for one that is loaded.
#pragma once

#include "engine/opening.hpp"

namespace ingot {

/// What needs no device.
void set_shape(Inspection& inspection, const OpenedModel& model);
/// Throws if the device cannot run it.
void set_kernels(Inspection& inspection, const OpenedModel& model, const Device& device);
void set_sizes(Inspection& inspection, const ModelDefinition& definition, const MemoryPlan& memory);
void set_draft_model(Inspection& inspection, const ModelDefinition& draft, const MemoryPlan& memory);
/// After that. `memory` is the model's own plan.
void set_needs(Inspection& inspection, const OpenedModel& model, const Device& device,
               const MemoryPlan& memory);
void set_abilities(Inspection& inspection, const ModelText& text);

}  // namespace ingot
