// The commands that fetch and write checkpoints: pull and quantize.
#include <memory>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/values.hpp"
#include "ingot/quantize.hpp"

namespace ingot::cli {

Command pull_command() {
  const auto id = std::make_shared<std::string>();
  const auto run = [id] {
    const auto folder =
        monitored([&](const Monitor& monitor) { return pull(*id, hub_from_environment(), monitor); });
    write_output(folder.string() + "\n");
  };
  return {"pull",
          "Download a model into the Hugging Face cache, and print its folder",
          {{"ID", "", "owner/name, owner/name@revision, owner/name:Q4_K_M, or the model's address", text(*id),
            Option::Count::required}},
          run};
}

Command quantize_command() {
  struct Arguments {
    std::string model;
    std::string target;
    QuantizeOptions options;
  };
  const auto arguments = std::make_shared<Arguments>();
  const auto run = [arguments] {
    write_output(monitored([&](const Monitor& monitor) {
      quantize(arguments->model, hub_from_environment(), arguments->target, arguments->options, monitor);
      return arguments->target + "\n";
    }));
  };
  return {"quantize",
          "Write a quantized copy of a checkpoint, in MLX's format",
          {{"MODEL", "", "A checkpoint folder, or a hub id", text(arguments->model), Option::Count::required},
           {"OUT", "", "The folder to create", text(arguments->target), Option::Count::required},
           choice("--bits", "Bits a weight (default: 4)", arguments->options.bits,
                  {{"2", 2}, {"3", 3}, {"4", 4}, {"5", 5}, {"6", 6}, {"8", 8}}),
           choice("--group-size", "Weights that share a scale (default: 64)", arguments->options.group_size,
                  {{"32", 32}, {"64", 64}, {"128", 128}})},
          run};
}

}  // namespace ingot::cli
