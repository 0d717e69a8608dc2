#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "base/json.hpp"
#include "cli/bench_round.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/sampling_options.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

struct BenchArguments {
  ModelArguments model;
  Sampling sampling;
  int prompt = 512;
  int generate = 128;
  int streams = 1;
  int repeats = 3;
  bool json = false;
};

/// Random prompts that differ from their first token on, so that the prefix cache holds none of them.
class PromptMaker {
 public:
  explicit PromptMaker(int vocabulary_size) : vocabulary_size_(vocabulary_size) {}

  std::vector<std::vector<Token>> make(int count, int length) {
    std::vector<std::vector<Token>> prompts(count, std::vector<Token>(length));
    for (auto& prompt : prompts) {
      for (Token& token : prompt) token = static_cast<Token>(random_() % vocabulary_size_);
      prompt[0] = static_cast<Token>(made_++ % vocabulary_size_);
    }
    return prompts;
  }

 private:
  int vocabulary_size_;
  int64_t made_ = 0;
  std::mt19937 random_;
};

std::vector<Round> run_rounds(const Model& model, int vocabulary_size, const BenchArguments& arguments) {
  const int generate = std::max(arguments.generate, 1);
  if (int64_t{arguments.prompt} + generate > model.context_tokens()) {
    fail(ErrorCode::context_length_exceeded,
         "--prompt {} and --generate {} do not fit the context of {} tokens", arguments.prompt, generate,
         model.context_tokens());
  }
  // The rest would wait until the first streams had ended, which is thousands of steps.
  if (const int most = model.stats().max_running; generate > 1 && most < arguments.streams) {
    fail(ErrorCode::invalid_argument,
         "the memory budget lets {} streams run at once, not {}: use fewer, or raise --memory", most,
         arguments.streams);
  }
  const Interrupt interrupt;
  ProgressBar bar;
  PromptMaker prompts(vocabulary_size);
  std::vector<Round> rounds;
  for (int i = 0; i <= arguments.repeats; ++i) {
    bar.show("measuring", i, arguments.repeats + 1, "rounds");
    rounds.push_back(run_round(model, prompts.make(arguments.streams, arguments.prompt), generate,
                               arguments.sampling, interrupt.token()));
    interrupt.check();
  }
  if (model.stats().total_preemptions > 0) {
    print_note("streams were preempted, which lowers the rates: the memory budget does not hold them all");
  }
  rounds.erase(rounds.begin());  // The warm-up.
  return rounds;
}

std::vector<double> column(const std::vector<Round>& rounds, double Round::*figure) {
  std::vector<double> values;
  values.reserve(rounds.size());
  for (const Round& round : rounds) values.push_back(round.*figure);
  return values;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// What one decode step must read: each weight once, and each stream's keys, values and state. It reads next
/// to nothing of lookup tables, and only the experts that some stream chooses, which all are equally likely.
double step_bytes(const Inspection& model, int streams, double context_tokens) {
  const double unread = static_cast<double>(model.lookup_bytes) +
                        static_cast<double>(model.expert_bytes) * std::pow(1 - model.expert_share, streams);
  const double stream_bytes = static_cast<double>(model.cache_bytes_per_token) * context_tokens +
                              static_cast<double>(model.window_bytes_per_token) *
                                  std::min<double>(context_tokens, model.window_tokens) +
                              static_cast<double>(model.state_bytes);
  return static_cast<double>(model.weight_bytes) - unread + stream_bytes * streams;
}

std::string describe_formats(const Inspection& model) {
  std::string formats;
  for (const auto& group : model.weights)
    formats += fmt::format("{}{} ({})", formats.empty() ? "" : "; ", group.format, group.kernel);
  return formats;
}

void report(const BenchArguments& arguments, const std::string& device, const Inspection& model,
            double bandwidth, const std::vector<Round>& rounds) {
  const std::vector<double> prefills = column(rounds, &Round::prefill_tokens_per_second);
  const std::vector<double> decodes = column(rounds, &Round::decode_tokens_per_second);
  const double context_tokens = median(column(rounds, &Round::decode_context_tokens));
  const double share =
      median(decodes) / arguments.streams * step_bytes(model, arguments.streams, context_tokens) / bandwidth;
  const bool decoded = arguments.generate > 1;
  if (arguments.json) {
    const auto if_decoded = [&](Json value) { return decoded ? std::move(value) : Json(); };
    return write_json({{"model", arguments.model.model},
                       {"device", device},
                       {"weights", describe_formats(model)},
                       {"weight_bytes", model.weight_bytes},
                       {"prompt", arguments.prompt},
                       {"generate", arguments.generate},
                       {"streams", arguments.streams},
                       {"prefill_tokens_per_second", median(prefills)},
                       {"decode_tokens_per_second", if_decoded(median(decodes))},
                       {"bandwidth_bytes_per_second", bandwidth},
                       {"decode_bandwidth_share", if_decoded(share)},
                       {"prefill_rounds", prefills},
                       {"decode_rounds", if_decoded(decodes)}});
  }
  write_output(fmt::format("device   {}\nweights  {}, {}\nprefill  {:.1f} tokens/s ({} x {} tokens)\n",
                           device, format_bytes(model.weight_bytes), describe_formats(model),
                           median(prefills), arguments.streams, arguments.prompt));
  if (!decoded) return;
  write_output(fmt::format("decode   {:.1f} tokens/s ({} x {} tokens), {:.0f}% of the measured {:.1f} GB/s\n",
                           median(decodes), arguments.streams, arguments.generate, 100 * share,
                           bandwidth / 1e9));
}

void bench(BenchArguments& arguments) {
  LoadOptions& load = arguments.model.load;
  load.max_running = load.max_waiting = arguments.streams;
  const Engine engine(arguments.model.engine);
  const std::filesystem::path folder = arguments.model.locate();
  const Inspection inspection = engine.inspect(folder, load);
  // This takes memory, so it cannot run beside the model. Right after a full GPU is freed, it reads 16% low.
  const double bandwidth = engine.measure_bandwidth();
  const auto rounds =
      run_rounds(arguments.model.load_on(engine, folder), inspection.vocabulary_size, arguments);
  report(arguments, engine.device_name(), inspection, bandwidth, rounds);
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  Command command{"bench", "Measure prefill and decode speed", {}, [arguments] { bench(*arguments); }};
  arguments->model.declare_plain(command);
  command.options.insert(
      command.options.end(),
      {
          {"--prompt", "N", "Tokens in each prompt (default: 512)", integer(arguments->prompt, 1)},
          {"--generate", "N", "Tokens in each reply; 1 measures prefill alone (default: 128)",
           integer(arguments->generate, 0)},
          {"--streams", "N", "Requests at once (default: 1)", integer(arguments->streams, 1, 4096)},
          {"--repeats", "N", "Rounds after the warm-up (default: 3)", integer(arguments->repeats, 1, 1000)},
          {"--random-weights", "", "MODEL is a config file, and the weights are made up",
           flag(arguments->model.load.random_weights)},
          {"--json", "", "Print JSON", flag(arguments->json)},
      });
  declare_sampling(command, arguments->sampling);
  return command;
}

}  // namespace ingot::cli
