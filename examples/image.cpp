// Two questions about an image. The second finds the image in the prefix cache.
#include <ingot/ingot.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: example_image FOLDER IMAGE\n";
    return 2;
  }
  const ingot::Image image = ingot::Image::load(argv[2]);
  const ingot::Model model = ingot::Engine().load(argv[1]);

  ingot::GenerateOptions options;
  options.max_tokens = 200;
  ingot::Chat chat;
  chat.add("user", "What is this?", {image});
  const ingot::Reply first = model.generate(chat, options).collect();
  std::cout << first.text << '\n';

  chat.add(first).add("user", "Which colours does it have?");
  const ingot::Reply second = model.generate(chat, options).collect();
  std::cout << second.text << '\n';
  std::cerr << second.usage.cached_tokens << " of " << second.usage.prompt_tokens << " tokens were cached\n";
  return std::cout.flush() ? 0 : 1;
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
