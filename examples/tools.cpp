// A tool loop: the model may call a function, and reads what it returns.
#include <ctime>
#include <ingot/ingot.hpp>
#include <iostream>

namespace {

std::string run_tool(const ingot::ToolCall& call) {
  if (call.name != "get_time") return "There is no tool named " + call.name + ".";
  const std::time_t now = std::time(nullptr);
  std::string text(64, '\0');
  text.resize(std::strftime(text.data(), text.size(), "%A, %d %B %Y, %H:%M", std::localtime(&now)));
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: example_tools FOLDER QUESTION\n";
    return 2;
  }
  const ingot::Model model = ingot::Engine().load(argv[1]);
  ingot::GenerateOptions options;
  options.max_tokens = 500;
  ingot::Chat chat;
  chat.add_tool({.name = "get_time", .description = "Returns the local date and time."});
  chat.add("user", argv[2]);

  constexpr int most_turns = 4;
  for (int turn = 0; turn < most_turns; ++turn) {
    const ingot::Reply reply = model.generate(chat, options).collect();
    std::cout << reply.text << '\n';
    if (reply.finish_reason != ingot::FinishReason::tool_calls) break;
    chat.add(reply);
    for (const ingot::ToolCall& call : reply.tool_calls) {
      std::cerr << "calling " << call.name << call.arguments << '\n';
      chat.add_tool_result(call.id, run_tool(call));
    }
  }
  return std::cout.flush() ? 0 : 1;
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
