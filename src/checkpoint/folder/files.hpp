// Which of a folder's files make up the model, and which of them hold its weights.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/tensor.hpp"

namespace ingot {

inline constexpr const char* kConfigFileName = "config.json";
inline constexpr const char* kTokenizerFileName = "tokenizer.json";
inline constexpr const char* kTekkenFileName = "tekken.json";  // read only in the place of tokenizer.json
inline constexpr const char* kSingleFileName = "model.safetensors";
/// Where a quantized copy keeps `mtp.*`, as they were stored. mlx-lm must not find them in the shards.
inline constexpr const char* kMtpFileName = "mtp.safetensors";
inline constexpr const char* kAdapterFileName = "adapter_config.json";
inline constexpr const char* kIndexFileName = "model.safetensors.index.json";

/// The files beside the weights that are read if a model has them.
inline constexpr std::array kTextFiles = {
    kConfigFileName,           "generation_config.json",   kTokenizerFileName,
    "tokenizer_config.json",   "chat_template.jinja",      "chat_template.json",
    "special_tokens_map.json", "preprocessor_config.json", "processor_config.json"};
/// Likewise for an encoder, by sentence-transformers.
inline constexpr const char* kModulesFileName = "modules.json";
inline constexpr const char* kPoolingFileName = "1_Pooling/config.json";
inline constexpr const char* kLogitScoreFileName = "1_LogitScore/config.json";
inline constexpr const char* kSentenceEncoderFileName = "sentence_bert_config.json";
inline constexpr const char* kSentenceModelFileName = "config_sentence_transformers.json";
inline constexpr std::array kSentenceFiles = {kModulesFileName, kPoolingFileName, kLogitScoreFileName,
                                              kSentenceEncoderFileName, kSentenceModelFileName};
inline constexpr const char* kTemplateFolder = "additional_chat_templates";

/// Follows the name of a folder or a repository that has an adapter in place of a model.
inline constexpr const char* kIsAnAdapter =
    "holds an adapter, such as a LoRA, and not a whole model; load its base model, and give this "
    "folder as --lora";

/// The shard of each tensor, which lies inside `folder`; empty if there is no index.
std::map<std::string, std::filesystem::path> read_shard_index(const std::filesystem::path& folder);

/// Those shards, by their names within `folder`.
std::set<std::string> indexed_shards(const std::filesystem::path& folder);

/// Every file that `read_safetensors_folder` might choose, whether or not it exists.
std::set<std::filesystem::path> possible_weight_files(const std::filesystem::path& folder);

/// The tensors of a checkpoint, whether in one file or in shards. The index only says which files to read,
/// and if some of those are absent it gives way to a whole series of shards.
Tensors read_safetensors_folder(const std::filesystem::path& folder);

/// The tensors of all `files`, each of which `open` is asked for in turn. `origin` is for messages.
Tensors read_shards(const std::string& origin, const std::set<std::string>& files,
                    const std::function<std::shared_ptr<const ByteSource>(const std::string&)>& open);

/// Such as "gguf" or "pytorch", going by the extension. Empty for a file that holds no weights.
std::string_view weight_format_of(const std::filesystem::path& file);

/// Those of `names` that configure the model, its tokenizer, its chat, its images and its pooling.
std::set<std::string> choose_text_files(const std::set<std::string>& names);

/// The weights that loading would read if `folder` held `names`. Its shard index must be there already.
std::set<std::string> choose_weights(const std::set<std::string>& names, const std::filesystem::path& folder);

/// The shards that the index names and `folder` lacks, if the weights are taken to be its other shards alone.
std::set<std::string> shards_passed_over(const std::filesystem::path& folder);

/// Whether `folder` holds a config and all of its weights.
bool has_weights(const std::filesystem::path& folder);

}  // namespace ingot
