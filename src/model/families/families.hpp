// One function for each `model_type`. `model.cpp` has the table of them.
#pragma once

#include "base/json_field.hpp"
#include "model/binder.hpp"
#include "model/spec.hpp"

namespace ingot {

ModelSpec gemma3(const JsonField& config, Binder& binder);
ModelSpec gemma4(const JsonField& config, Binder& binder);
ModelSpec gemma4_unified(const JsonField& config, Binder& binder);
ModelSpec deepseek(const JsonField& config, Binder& binder);
ModelSpec gpt_oss(const JsonField& config, Binder& binder);
ModelSpec idefics3(const JsonField& config, Binder& binder);
ModelSpec lfm2(const JsonField& config, Binder& binder);
ModelSpec lfm2_moe(const JsonField& config, Binder& binder);
ModelSpec llama(const JsonField& config, Binder& binder);
ModelSpec ministral3(const JsonField& config, Binder& binder);
ModelSpec mistral(const JsonField& config, Binder& binder);
ModelSpec mistral3(const JsonField& config, Binder& binder);
ModelSpec nemotron_h(const JsonField& config, Binder& binder);
ModelSpec phi3(const JsonField& config, Binder& binder);
ModelSpec qwen2(const JsonField& config, Binder& binder);
ModelSpec qwen3(const JsonField& config, Binder& binder);
ModelSpec qwen3_moe(const JsonField& config, Binder& binder);
ModelSpec qwen3_vl(const JsonField& config, Binder& binder);
ModelSpec qwen3_vl_moe(const JsonField& config, Binder& binder);
ModelSpec qwen3_5(const JsonField& config, Binder& binder);
ModelSpec qwen3_5_moe(const JsonField& config, Binder& binder);
ModelSpec qwen3_next(const JsonField& config, Binder& binder);
ModelSpec qwen4_moe(const JsonField& config, Binder& binder);

// The layers that predict further tokens.
DraftLayer deepseek_draft(const JsonField& config, Binder& binder);
DraftLayer qwen3_5_draft(const JsonField& config, Binder& binder);
DraftLayer qwen3_5_moe_draft(const JsonField& config, Binder& binder);
DraftLayer qwen3_next_draft(const JsonField& config, Binder& binder);
DraftLayer qwen4_moe_draft(const JsonField& config, Binder& binder);

}  // namespace ingot
