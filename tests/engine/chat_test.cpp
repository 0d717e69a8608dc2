#include "engine/chat.hpp"

#include <gtest/gtest.h>

#include "checkpoint/checkpoint.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"
#include "text/chat/request.hpp"

namespace ingot {
namespace {

TEST(Chat, CopiesAreIndependent) {
  const TempFolder folder;
  folder.write("chat_template.jinja", "{{ messages | join(attribute='content') }}{{ mark }}");
  const ChatTemplate chat_template = ChatTemplate::load(folder.path());
  Chat original = Chat::from_json(R"({"messages": [{"role": "user", "content": "a"}]})");
  Chat copy = original;
  copy.add("assistant", "b").set_variable("mark", R"("!")");
  original.add("assistant", "{{ c }}");
  EXPECT_ERROR(original.set_variable("mark", "no"), ErrorCode::invalid_argument, "'mark': invalid JSON");
  EXPECT_EQ(chat_template.render(original), "a{{ c }}");
  EXPECT_EQ(chat_template.render(copy), "ab!");
}

ChatTemplate template_of(const std::string& source) {
  const TempFolder folder;
  folder.write("chat_template.jinja", source);
  return ChatTemplate::load(folder.path());
}

TEST(Chat, AMessageIsWhatItsJsonSays) {
  const ChatTemplate printing = template_of(
      "{% for m in messages %}{{ m.content }}{% if show %}{{ m | tojson }}{% endif %}{% endfor %}{{ tools "
      "}}");
  Chat chat;
  chat.add_message({.role = "user", .content = "a", .extra = {{"name", R"("Ada")"}}})
      .add_message({.role = "assistant", .reasoning = "b", .tool_calls = {{"1", "f", R"({"x": 1})"}}})
      .add_message({.role = "tool", .content = "c", .tool_call_id = "1"})
      .add_tool_json(R"({"function": {"name": "f", "cost": 1}})")
      .set_variable("show", "true");
  const std::string prompt = printing.render(chat);
  EXPECT_EQ(prompt, R"(a{"role": "user", "content": "a", "name": "Ada"})"
                    R"({"role": "assistant", "content": "", "reasoning_content": "b", "tool_calls": )"
                    R"([{"id": "1", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]})"
                    R"(c{"role": "tool", "content": "c", "tool_call_id": "1"})"
                    "[{'function': {'name': 'f', 'cost': 1}}]");
  EXPECT_EQ(printing.render(Chat::from_json(R"({"messages": [
      {"role": "user", "content": "a", "name": "Ada"},
      {"role": "assistant", "reasoning_content": "b", "tool_calls":
        [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"x\": 1}"}}]},
      {"role": "tool", "content": "c", "tool_call_id": "1"}],
    "tools": [{"function": {"name": "f", "cost": 1}}], "chat_template_kwargs": {"show": true}})")),
            prompt);
}

TEST(Chat, ACallInAnotherFormReachesTheTemplateAsItWasSent) {
  const Chat chat = Chat::from_json(R"({"messages": [{"role": "assistant", "tool_calls":
      [{"id": "1", "type": "function", "function": {"arguments": "{}", "name": "f"}}, {"name": "g"}]}]})");
  EXPECT_EQ(
      template_of(
          "{% for m in messages %}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}{% endfor %}")
          .render(chat),
      R"([{"id": "1", "type": "function", "function": {"arguments": {}, "name": "f"}}, {"name": "g"}])");
}

TEST(Chat, PartsKeepTheirOrderAndARefusedMessageLeavesNothing) {
  const ImagePart image{Image::load("tests/image/cases/rgb.png")};
  Chat chat;
  chat.add_message({.role = "user", .content = Message::Parts{"a", image, "b", image}});
  const auto refused = [&](const Message& message) { chat.add_message(message); };
  constexpr auto code = ErrorCode::invalid_argument;
  EXPECT_ERROR(refused({.role = "user", .content = Message::Parts{image, "\xC3"}}), code, "invalid UTF-8");
  EXPECT_ERROR(refused({.role = "a b"}), code, "the role of messages[1]");
  EXPECT_ERROR(refused({.role = "user", .extra = {{"role", R"("a b")"}}}), code, "'role' both");
  EXPECT_ERROR(refused({.role = "user", .extra = {{"name", "Ada"}}}), code, "messages[1].name: invalid JSON");
  EXPECT_ERROR(chat.add_tool_json("{"), code, "tools[0]: invalid JSON");
  EXPECT_EQ(request_of(chat).images.size(), 2);
  EXPECT_EQ(
      template_of(
          "{% for m in messages %}{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}{% endfor %}")
          .render(chat),
      "a<image>b<image>");
}

TEST(Chat, AllItsPiecesShareTheLimitOfOneRequest) {
  std::string numbers = "[0";
  for (int i = 0; i < 700'000; ++i) numbers += ",0";
  numbers += ']';
  Chat chat;
  chat.set_variable("a", numbers).set_variable("a", numbers).add_tool_json(numbers);
  EXPECT_ERROR(chat.add_message({.role = "user", .extra = {{"a", numbers}}}), ErrorCode::invalid_argument,
               "limit of 2000000 keys and values");
}

TEST(Chat, TheEndTokenNeedsNoTemplate) {
  const TempFolder folder;
  EXPECT_EQ(open_checkpoint(folder.path())->special_tokens()["eos_token"], "");
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "</s>"}})");
  EXPECT_EQ(open_checkpoint(folder.path())->special_tokens()["eos_token"], "</s>");
}

}  // namespace
}  // namespace ingot
