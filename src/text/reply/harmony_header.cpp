#include "text/reply/harmony_header.hpp"

#include "text/reply/tool_name.hpp"

namespace ingot {

void HarmonyHeader::step(ReplyInput& input) {
  const size_t first = input.over(kSpaces);
  const auto eat = [&](std::string_view word) {
    if (!input.at(word, first)) return false;
    input.skip(first + word.size());
    return found_ = true;
  };
  if (eat("<|message|>")) {
    ended_ = true;
    return;
  }
  if (eat("<|start|>") || eat("<|channel|>") || eat("<|constrain|>")) return;
  if (input.at("to=", first)) {
    const size_t last = input.until(kAfterToolName, first + 3);
    if (input.waiting()) return;
    recipient_ = input.view(first + 3, last);
    if (recipient_ == "assistant" || recipient_ == "user") recipient_.clear();
    found_ = true;
    return input.skip(last);
  }
  if (found_) {
    if (eat("analysis")) {
      is_analysis_ = true;
      return;
    }
    if (eat("assistant") || eat("commentary") || eat("final") || eat("json")) return;
    // Any other word is a content type or a slip, if the header goes on after it.
    const size_t last = input.until(kAfterToolName, first);
    const size_t next = input.over(" ", last);
    const bool goes_on =
        input.at("<|message|>", next) || input.at("<|constrain|>", next) || input.at("to=", next);
    if (goes_on && last > first) return input.skip(last);
  }
  ended_ = !input.waiting();
}

}  // namespace ingot
