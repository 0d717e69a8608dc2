#include "engine/image_chats.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"

namespace ingot {
namespace {

std::string base64(const std::string& bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const int pair = static_cast<uint8_t>(bytes[bit / 8]) << 8 | static_cast<uint8_t>(bytes[bit / 8 + 1]);
    text += kDigits[pair >> (10 - bit % 8) & 63];
  }
  return text + std::string((4 - text.size() % 4) % 4, '=');
}

}  // namespace

std::vector<ImageChat> read_image_chats(const std::filesystem::path& folder) {
  auto file = nlohmann::json::parse(read_text_file(folder / "expected.json"));
  std::vector<ImageChat> chats;
  for (auto& entry : file.at("chats")) {
    for (auto& message : entry.at("messages")) {
      for (auto& part : message.at("content")) {
        if (!part.contains("path")) continue;
        const std::string data = base64(Image::load(folder / part["path"].get<std::string>()).bytes());
        part = {{"type", "image_url"}, {"image_url", {{"url", "data:image/png;base64," + data}}}};
      }
    }
    const nlohmann::json request = {{"messages", entry.at("messages")}};
    chats.push_back({Chat::from_json(request.dump()), entry.at("prompt_ids")});
    for (const auto& step : entry.at("steps")) {
      ScoredToken& scored = chats.back().steps.emplace_back(ScoredToken{.token = step.at("token")});
      for (const auto& pair : step.at("top")) scored.top.push_back({pair.at(0), pair.at(1)});
    }
  }
  return chats;
}

}  // namespace ingot
