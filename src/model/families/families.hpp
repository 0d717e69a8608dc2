// One function for each `model_type`. `model.cpp` has the table of them.
#pragma once

#include "checkpoint/json_object.hpp"
#include "model/binder.hpp"
#include "model/spec.hpp"

namespace ingot {

ModelSpec gemma4(const JsonObject& config, Binder& binder);
ModelSpec gpt_oss(const JsonObject& config, Binder& binder);
ModelSpec llama(const JsonObject& config, Binder& binder);
ModelSpec mistral(const JsonObject& config, Binder& binder);
ModelSpec qwen2(const JsonObject& config, Binder& binder);
ModelSpec qwen3(const JsonObject& config, Binder& binder);
ModelSpec qwen3_moe(const JsonObject& config, Binder& binder);
ModelSpec qwen3_vl(const JsonObject& config, Binder& binder);
ModelSpec qwen3_vl_moe(const JsonObject& config, Binder& binder);
ModelSpec qwen3_5(const JsonObject& config, Binder& binder);
ModelSpec qwen3_5_moe(const JsonObject& config, Binder& binder);
ModelSpec qwen3_next(const JsonObject& config, Binder& binder);

}  // namespace ingot
