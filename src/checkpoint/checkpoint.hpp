// Everything that a model is published with, whatever files it came in.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/json_field.hpp"

namespace ingot {

class CheckpointWatch;
class WeightSource;

struct TokenizerSource {
  std::string origin;  // for messages
  std::string json;    // in the form of Hugging Face's `tokenizers`
  /// By id, as in transformers' `added_tokens_decoder`. Some models list tokens here that `json` lacks.
  std::optional<JsonField> added_tokens;
  bool is_tekken = false;  // `json` is in the form of Mistral's tekken.json instead
};

struct ChatSource {
  std::string origin;  // for messages
  std::string text;    // Jinja
};

struct ChatSources {
  ChatSource main;
  std::optional<ChatSource> tool_use;  // takes its place in a chat that has tools
};

/// Such as "eos_token" and "</s>".
using SpecialTokens = std::map<std::string, std::string>;

/// Each part is read when it is asked for, so one that is missing or damaged fails only those who need it. An
/// error names the file at fault. Settings have the keys of transformers. Any thread may call.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  /// For messages.
  virtual std::string name() const = 0;

  virtual JsonField config() const = 0;
  virtual std::optional<JsonField> generation_config() const = 0;
  /// Where a vision tower comes in a file of its own, throws why there is none that suits.
  virtual void check_tower() const {}
  /// Throws `ErrorCode::not_found` if there are no such settings.
  virtual JsonField image_processor() const = 0;
  /// Reads the tensors' headers, but none of their values. The result may outlive the checkpoint.
  virtual std::unique_ptr<WeightSource> weights() const = 0;
  /// Likewise for a draft layer that lies in a file of its own; null if there is none.
  virtual std::unique_ptr<WeightSource> draft_weights() const;
  virtual TokenizerSource tokenizer() const = 0;
  virtual SpecialTokens special_tokens() const = 0;
  /// Throws `ErrorCode::not_found` if there is no template.
  virtual ChatSources chat_templates() const = 0;
  /// One of the files that configure an encoder, by its name in a folder, if the model has it. The list in
  /// modules.json is given as the member "modules".
  virtual std::optional<JsonField> settings(const std::string& /*file*/) const { return std::nullopt; }

  /// Adds every file that a part may be read from. Call it before reading any.
  virtual void add_files_to(CheckpointWatch& watch) const = 0;
};

/// Reads only what tells the format. `path` is a folder, a GGUF file or, if it `may_be_config`, also a config
/// file that stands alone.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, bool may_be_config = false);

}  // namespace ingot
