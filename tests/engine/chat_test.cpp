#include "engine/chat.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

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

TEST(Chat, TheEndTokenNeedsNoTemplate) {
  const TempFolder folder;
  EXPECT_EQ(read_eos_token(folder.path()), "");
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "</s>"}})");
  EXPECT_EQ(read_eos_token(folder.path()), "</s>");
}

}  // namespace
}  // namespace ingot
