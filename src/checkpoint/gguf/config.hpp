// A GGUF file's settings, under the keys that transformers has for them.
#pragma once

#include "checkpoint/gguf/header.hpp"

namespace ingot::gguf {

/// Refuses an architecture that ingot lacks, and any of its settings that would change the result unheeded.
JsonField config_of(const Header& header, const std::string& origin);

JsonField generation_config_of(const Header& header, const std::string& origin);

}  // namespace ingot::gguf
