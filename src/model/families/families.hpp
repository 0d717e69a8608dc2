// One function for each `model_type`. `model.cpp` has the table of them.
#pragma once

#include "checkpoint/json_object.hpp"
#include "model/binder.hpp"
#include "model/spec.hpp"

namespace ingot {

ModelSpec llama(const JsonObject& config, Binder& binder);
ModelSpec mistral(const JsonObject& config, Binder& binder);
ModelSpec qwen2(const JsonObject& config, Binder& binder);
ModelSpec qwen3(const JsonObject& config, Binder& binder);

}  // namespace ingot
