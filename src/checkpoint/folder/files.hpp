// Which of a folder's files make up the model, and which of them hold its weights.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "checkpoint/tensor.hpp"

namespace ingot {

inline constexpr const char* kConfigFileName = "config.json";
inline constexpr const char* kTokenizerFileName = "tokenizer.json";
inline constexpr const char* kSingleFileName = "model.safetensors";
inline constexpr const char* kAdapterFileName = "adapter_config.json";
inline constexpr const char* kIndexFileName = "model.safetensors.index.json";

/// The files beside the weights that are read if a model has them.
inline constexpr std::array kTextFiles = {
    kConfigFileName,           "generation_config.json",   kTokenizerFileName,
    "tokenizer_config.json",   "chat_template.jinja",      "chat_template.json",
    "special_tokens_map.json", "preprocessor_config.json", "processor_config.json"};
inline constexpr const char* kTemplateFolder = "additional_chat_templates";

/// Follows the name of a folder or a repository that has an adapter in place of a model.
inline constexpr const char* kIsAnAdapter =
    "holds an adapter, such as a LoRA, and not a whole model; merge it into its base model, with PEFT's "
    "merge_and_unload or mlx_lm.fuse, and load the result";

/// The shard of each tensor, which lies inside `folder`; empty if there is no index.
std::map<std::string, std::filesystem::path> read_shard_index(const std::filesystem::path& folder);

/// Every file that `read_safetensors_folder` might choose, whether or not it exists.
std::set<std::filesystem::path> possible_weight_files(const std::filesystem::path& folder);

/// The tensors of a checkpoint, whether in one file or in shards. An index none of whose shards exist gives
/// way to a whole series of others.
Tensors read_safetensors_folder(const std::filesystem::path& folder);

/// Those of `names` that configure the model, its tokenizer, its chat and its images.
std::set<std::string> choose_text_files(const std::set<std::string>& names);

/// The weights that loading would read if `folder` held `names`. Its shard index must be there already.
std::set<std::string> choose_weights(const std::set<std::string>& names, const std::filesystem::path& folder);

/// Whether `folder` holds a config and all of its weights.
bool has_weights(const std::filesystem::path& folder);

}  // namespace ingot
