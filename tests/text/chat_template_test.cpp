#include "text/chat/template.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"
#include "text/chat/json.hpp"

namespace ingot {
namespace {

constexpr std::string_view hello = R"({"messages": [{"role": "user", "content": "Hi"}]})";
constexpr std::string_view with_tools = R"({"messages": [{"role": "user", "content": "Hi"}], "tools": [{}]})";
constexpr std::string_view two_parts = R"({"messages": [
  {"role": "system", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
  {"role": "user", "content": [{"type": "text", "text": "c"}, {"type": "text", "text": "d"}]}]})";
constexpr std::string_view image = R"({"messages": [
  {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:;base64,"}}]}]})";
constexpr std::string_view kPlainTemplate =
    "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}";

std::string render_in(const TempFolder& folder, std::string_view request) {
  return ChatRenderer(*open_checkpoint(folder.path())).render(ChatRequest::from_json(request));
}

std::string render(std::string_view source, std::string_view request) {
  return ChatRenderer(ChatSource{.text = std::string(source)}).render(ChatRequest::from_json(request));
}

TEST(ChatTemplate, TakesTheTemplateFromTheNewestKindOfFile) {
  const TempFolder folder;
  EXPECT_ERROR(render_in(folder, hello), ErrorCode::not_found, "no chat template");
  folder.write("tokenizer_config.json", R"({"chat_template": "string"})");
  EXPECT_EQ(render_in(folder, with_tools), "string");
  folder.write("tokenizer_config.json", R"({"chat_template":
    [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]})");
  EXPECT_EQ(render_in(folder, hello), "listed");
  EXPECT_EQ(render_in(folder, with_tools), "tools");
  folder.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render_in(folder, with_tools), "json");
  folder.write("chat_template.jinja", "\xEF\xBB\xBFown\r\nfile\r\n");
  EXPECT_EQ(render_in(folder, with_tools), "own\nfile");
  folder.write("additional_chat_templates/tool_use.jinja", "{{");
  EXPECT_ERROR(render_in(folder, hello), ErrorCode::bad_checkpoint, "tool_use.jinja: line 1");
  folder.write("tokenizer_config.json", "{");
  EXPECT_ERROR(render_in(folder, hello), ErrorCode::bad_checkpoint, "tokenizer_config.json: invalid JSON");
}

TEST(ChatTemplate, ReadsSpecialTokensInEachForm) {
  const TempFolder folder;
  folder.write("chat_template.jinja",
               "{{ bos_token }}{{ eos_token }}{{ pad_token is defined }}{{ unk_token }}");
  folder.write("special_tokens_map.json", R"({"bos_token": "<old>", "unk_token": {"content": "<unk>"}})");
  folder.write("tokenizer_config.json",
               R"({"added_tokens_decoder": {}, "bos_token": "<s>",
                   "eos_token": {"content": "</s>"}, "pad_token": null})");
  EXPECT_EQ(render_in(folder, hello), "<s></s>False<unk>");
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>"})");
  EXPECT_EQ(render_in(folder, hello), "<old>False<unk>");
}

TEST(ChatTemplate, DefinesTheVariablesOfTransformers) {
  constexpr std::string_view source = "{{ tools }} {{ documents }} {{ add_generation_prompt }} {{ extra }}";
  EXPECT_EQ(render(source, hello), "None None True ");
  EXPECT_EQ(render(source, R"({"messages": [{"role": "user", "content": ""}], "tools": [],
                               "chat_template_kwargs": {"extra": [1], "add_generation_prompt": false}})"),
            "None None False [1]");
}

TEST(ChatTemplate, GivesEachRoleTheFormOfContentThatItRenders) {
  EXPECT_EQ(render(kPlainTemplate, two_parts), "system:a\nb;user:c\nd;");
  EXPECT_ERROR(render(kPlainTemplate, image), ErrorCode::unsupported, "messages[0] has an image");
  constexpr std::string_view parts_for_users =
      "{% for m in messages %}{% if m.role == 'user' %}{% for p in m.content %}<{{ p.text or p }}>{% endfor "
      "%}"
      "{% else %}{{ m.content }}{% endif %}{% endfor %}";
  EXPECT_EQ(render(parts_for_users, two_parts), "a\nb<c><d>");
  EXPECT_EQ(render(parts_for_users, hello), "<Hi>");
  EXPECT_EQ(render(parts_for_users, image), "<{'type': 'image'}>");
}

TEST(ChatTemplate, ParsesToolArgumentsUnlessTheTemplateNeedsAString) {
  constexpr std::string_view request = R"({"messages": [{"role": "assistant", "content": null,
    "tool_calls": [{"function": {"name": "f", "arguments": "{\"z\":1.0,\"a\":2}"}}]}]})";
  const auto source = [](std::string_view expression) {
    return fmt::format(
        "{{% for m in messages %}}{{{{ m.content }}}}{{% for c in m.tool_calls %}}{{{{ {} }}}}{{% endfor "
        "%}}{{% endfor %}}",
        expression);
  };
  EXPECT_EQ(render(source("c.function.arguments"), request), "{'z': 1.0, 'a': 2}");
  EXPECT_EQ(render(source("'>' + c.function.arguments"), request), R"(>{"z":1.0,"a":2})");
  EXPECT_ERROR(
      render(kPlainTemplate,
             R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": "{"}}]}]})"),
      ErrorCode::invalid_argument, "tool call in messages[0]: invalid JSON");
}

TEST(ChatTemplate, KeepsADeveloperMessageThatTheTemplateWouldDrop) {
  constexpr std::string_view request = R"({"messages": [{"role": "developer", "content": "a"}]})";
  EXPECT_EQ(render(kPlainTemplate, request), "developer:a;");
  EXPECT_EQ(render("{% for m in messages if m.role == 'system' %}S:{{ m.content }}{% endfor %}", request),
            "S:a");
}

TEST(ChatTemplate, RefusesARoleThatTheTemplateWouldDrop) {
  const std::string_view picky =
      "{% for m in messages if m.role in ['user', 'ipython'] %}{{ m.content }}{% endfor %}";
  const std::string_view request =
      R"({"messages": [{"role": "ipython", "content": "a"}, {"role": "User", "content": "b"}]})";
  EXPECT_ERROR(render(picky, request), ErrorCode::invalid_argument, "messages[1] has the role 'User'");
  EXPECT_EQ(render(kPlainTemplate, request), "ipython:a;User:b;");
}

TEST(ChatTemplate, RefusesMalformedRequestsByName) {
  constexpr auto code = ErrorCode::invalid_argument;
  EXPECT_ERROR(render(kPlainTemplate, "{}"), code, "'messages' must be an array");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": []})"), code, "no messages");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": [{"content": ""}]})"), code,
               "messages[0] must be an object");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": [{"role": "user"}]})"), code, "has no 'content'");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": [{"role": "user", "content": 1}]})"), code,
               "messages[0].content");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": [{"role": "user", "content": [{"type": "file"}]}]})"),
               ErrorCode::unsupported, "'file'");
  EXPECT_ERROR(render(kPlainTemplate, R"({"messages": [], "chat_template_kwargs": {"messages": 1}})"), code,
               "cannot be set");
  EXPECT_ERROR(render(kPlainTemplate, std::string(9999, '[')), code, "100 levels");
  EXPECT_ERROR(ChatRequest().add("user", "\xC3"), code, "invalid UTF-8");
  EXPECT_ERROR(render(kPlainTemplate, std::string(hello) + '\0' + "more"), code, "invalid JSON");
}

TEST(ChatTemplate, BoundsFilesAndRequests) {
  const TempFolder folder;
  const std::string large(jinja::max_source_bytes + 1, 'a');
  folder.write("chat_template.json", R"({"chat_template": ")" + large + R"("})");
  EXPECT_ERROR(render_in(folder, hello), ErrorCode::bad_checkpoint, "limit of 1.0 MiB");
  folder.write("chat_template.jinja", large);
  EXPECT_ERROR(render_in(folder, hello), ErrorCode::bad_checkpoint, "limit of 1.0 MiB");

  EXPECT_EQ(parse_json_value(R"({"a": [1]})", "", 4).dict().size(), 1);
  EXPECT_ERROR(parse_json_value(R"({"a": [1, 2]})", "", 4), ErrorCode::invalid_argument, "limit of 4 keys");
}

TEST(ChatTemplate, TheArgumentsOfAllCallsShareOneLimit) {
  const ChatRenderer renderer(ChatSource{.text = std::string(kPlainTemplate)}, {.memory_bytes = 1 << 20});
  std::string arguments = R"({"a": [)";
  while (arguments.size() < 3000) arguments += "{},";
  const std::vector<ToolCall> calls{{"1", "f", arguments + "0]}"}};
  ChatRequest chat;
  chat.add_reply("", "", calls);
  EXPECT_EQ(renderer.render(chat), "assistant:;");
  while (chat.messages.size() < 10) chat.add_reply("", "", calls);
  EXPECT_ERROR(renderer.render(chat), ErrorCode::invalid_argument, "memory limit");
}

}  // namespace
}  // namespace ingot
