// A streamed reply, with progress while the model loads and reads the prompt. Ctrl-C stops either.
#include <csignal>
#include <ingot/ingot.hpp>
#include <iostream>

namespace {

const ingot::CancelToken interrupt;

void show(const ingot::Progress& progress) {
  std::cerr << (progress.stage == ingot::Progress::Stage::prefill ? "\rreading " : "\rloading ")
            << progress.done << " of " << progress.total << (progress.done == progress.total ? "\n" : "");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: example_stream FOLDER QUESTION\n";
    return 2;
  }
  std::signal(SIGINT, [](int) { interrupt.cancel(); });
  const ingot::Model model = ingot::Engine().load(argv[1], {}, {.on_progress = show, .cancel = interrupt});

  ingot::Generation generation =
      model.generate(ingot::Chat().add("user", argv[2]),
                     {.sampling = {.temperature = 0.7F}, .max_tokens = 200, .cancel = interrupt});
  while (const std::optional<ingot::Event> event = generation.next()) {
    if (event->kind == ingot::Event::Kind::progress) {
      show(event->progress);
    } else if (event->kind == ingot::Event::Kind::text) {
      std::cout << event->text << std::flush;
    } else if (event->kind == ingot::Event::Kind::finish) {
      const bool cancelled = event->finish_reason == ingot::FinishReason::cancelled;
      std::cout << '\n';
      std::cerr << event->usage.generated_tokens << " tokens" << (cancelled ? ", cancelled\n" : "\n");
    }
  }
  return std::cout.flush() ? 0 : 1;
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
