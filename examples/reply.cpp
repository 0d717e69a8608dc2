// A whole reply to one question.
#include <ingot/ingot.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: example_reply FOLDER QUESTION\n";
    return 2;
  }
  const ingot::Model model = ingot::Engine().load(argv[1]);
  ingot::GenerateOptions options;
  options.max_tokens = 200;
  const ingot::Reply reply = model.generate(ingot::Chat().add("user", argv[2]), options).collect();
  std::cout << reply.text << '\n';
  return std::cout.flush() ? 0 : 1;
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
