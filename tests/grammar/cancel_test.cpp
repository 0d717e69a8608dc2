#include <gtest/gtest.h>

#include "text/grammar/reply_rules.hpp"

namespace ingot::grammar {
namespace {

std::string wide_schema() {
  std::string schema = R"({"type": "object", "properties": {)";
  for (int i = 0; i < 200; ++i) schema += fmt::format(R"("field{0}": {{"pattern": "^a{{{0}}}$"}}, )", i);
  return schema + R"("last": {}}})";
}

// A tool that is not strict passes over the errors of its schema, and so could pass over this.
TEST(Compiling, StopsAtOnceWhenItIsCancelled) {
  for (const bool strict : {true, false}) {
    const std::vector<Tool> tools{{"f", "", wide_schema(), strict}};
    const GenerateOptions options{.tool_choice = ToolChoice::required};
    const auto compile = [&](Grammar& grammar, const std::function<void()>& on_marker) {
      add_reply(grammar, {CallSyntax::gemma4}, tools, options, [&](std::string_view) {
        on_marker();
        return -1;
      });
    };
    Grammar whole;
    compile(whole, [] {});
    ASSERT_GT(whole.size(), 10'000);

    Grammar cut;
    cut.work().cancel = options.cancel;
    Node size_then = 0;
    const auto cancel = [&] {
      size_then = cut.size();
      options.cancel.cancel();
    };
    EXPECT_THROW(compile(cut, cancel), Interrupted);
    EXPECT_EQ(cut.size(), size_then);

    Grammar halfway;
    halfway.work().allowance = 100'000;
    EXPECT_THROW(compile(halfway, [] {}), Interrupted);
    EXPECT_LT(halfway.size(), whole.size());
  }
}

}  // namespace
}  // namespace ingot::grammar
