// Options as a JSON object, which is how C and Python pass them: a new option then changes no signature.
// Null leaves an option unset. An unknown name or a wrong type is `ErrorCode::invalid_argument`.
#pragma once

#include <string_view>

#include "ingot/engine.hpp"

namespace ingot::bindings {

struct ModelOptions {
  EngineOptions engine;
  LoadOptions load;
};

ModelOptions parse_model_options(std::string_view json);
GenerateOptions parse_generate_options(std::string_view json);
StepOptions parse_step_options(std::string_view json);
EmbedOptions parse_embed_options(std::string_view json);
RerankOptions parse_rerank_options(std::string_view json);

}  // namespace ingot::bindings
