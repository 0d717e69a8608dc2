// Reads a text once, then follows each of the three likeliest next tokens in a fork of the session.
#include <ingot/ingot.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: example_session FOLDER TEXT\n";
    return 2;
  }
  const ingot::Model model = ingot::Engine().load(argv[1]);
  ingot::Session trunk = model.open_session();
  const ingot::Prediction first = trunk.prefill(model.tokenizer().encode(argv[2]), {.top = 3});

  for (const ingot::Candidate& candidate : first.next.top) {
    ingot::Session branch = trunk.fork();
    ingot::Token token = candidate.token;
    for (int step = 0; step < 12; ++step)
      token = branch.decode(token, {.sampling = {.temperature = 0}}).next.token;
    std::cout << candidate.logprob << '\t' << model.tokenizer().decode(branch.tokens()) << '\n';
  }
  return std::cout.flush() ? 0 : 1;
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
