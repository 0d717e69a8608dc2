#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/chat/settings.hpp"

namespace ingot::cli {

/// A chat as it is saved. Messages stay in OpenAI's form, so that what another program put in them is kept. A
/// turn is a message of the user and all that follows it, up to the next.
struct Conversation {
  /// Throws, naming the file, unless all of it is valid.
  static Conversation load(const std::filesystem::path& file);
  /// Whole or not at all.
  void save(const std::filesystem::path& file) const;
  /// For one that was loaded from `file`. Throws unless the model can take its messages and settings, however
  /// many they are, and notes it if another model wrote them.
  void resume_on(const Model& other, const std::string& name, const std::filesystem::path& file);

  Chat chat() const { return settings.chat_of(messages); }
  /// The tokens that the model would read. Nothing if they leave no room for a reply.
  std::optional<int> count_tokens(const Model& reader) const;
  /// The text of the first message, if that is a system message.
  std::optional<std::string> system() const;
  void set_system(const std::optional<std::string>& text);
  void add_question(const std::string& text, const std::vector<Image>& images);
  void add_reply(const Reply& reply);

  /// The index of each turn's first message.
  std::vector<size_t> turns() const;
  /// Keeps the first `count` messages.
  void truncate(size_t count);
  /// System messages stay.
  void drop_oldest_turns(size_t count);

  std::string model;
  Json messages = Json::array();
  Settings settings;
};

/// The texts of a message, with "[image]" for each image.
std::string text_of(const Json& message);
bool has_role(const Json& message, std::string_view role);

}  // namespace ingot::cli
