#include <new>

#include "base/system.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "ingot/error.hpp"

int main(int argc, char** argv) {
  using namespace ingot::cli;
  constexpr int signal_status = 128;  // Plus the signal's number, as shells report it.
  prepare_streams();
  ingot::fit_malloc_to_address_limit();
  try {
    std::vector commands{run_command(),      serve_command(),      batch_command(),  embed_command(),
                         pull_command(),     list_command(),       rm_command(),     inspect_command(),
                         quantize_command(), perplexity_command(), prompt_command(), tokenize_command(),
                         bench_command()};
    commands.push_back(completion_command(commands));
    return dispatch(commands, argc, argv);
  } catch (const OutputClosed&) {
    return signal_status + SIGPIPE;
  } catch (const ingot::Error& error) {
    if (error.code() == ingot::ErrorCode::cancelled && Interrupt::caught() != 0) {
      print_note("interrupted");
      return signal_status + Interrupt::caught();
    }
    print_error(error.what());
  } catch (const std::bad_alloc&) {
    print_error("the system ran out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return 1;
}
