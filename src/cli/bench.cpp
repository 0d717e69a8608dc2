#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <random>
#include <span>
#include <thread>
#include <vector>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/values.hpp"
#include "ingot/model.hpp"

namespace ingot::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// A step reads at least this many prompt tokens while any are left.
constexpr int64_t least_chunk_tokens = 16;

double seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// What one round of the benchmark measured. Rates are summed over the streams.
struct Round {
  double prefill_tokens_per_second = 0;
  double decode_tokens_per_second = 0;  // 0 if nothing was decoded.
  double decode_context_tokens = 0;     // The mean length of a stream while decoding was timed.
};

/// The engine stamps the events, so this thread may sleep through them and read them late.
struct Stream {
  Generation generation;
  std::vector<Clock::time_point> times;  // Of each token.

  /// Waits until there are `count` tokens or the reply has ended.
  void read(size_t count, const CancelToken& cancel) {
    while (times.size() < count) {
      const std::optional<Event> event = generation.next();
      if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
      if (!event) return;
      times.insert(times.end(), event->tokens.size(), event->time);
    }
  }

  /// The index of the last token at or before `time`.
  size_t token_at(Clock::time_point time, const CancelToken& cancel) {
    for (size_t index = 0;; ++index) {
      read(index + 2, cancel);
      if (index + 1 == times.size() || times[index + 1] > time) return index;
    }
  }
};

void time_decoding(std::vector<Stream>& streams, Clock::time_point start, size_t steps,
                   const CancelToken& cancel, Round& round) {
  std::vector<size_t> firsts;
  for (Stream& stream : streams) {
    const size_t first = firsts.emplace_back(stream.token_at(start, cancel));
    stream.read(first + steps + 1, cancel);
    steps = std::min(steps, stream.times.size() - first - 1);
  }
  if (steps == 0) {
    fail(ErrorCode::invalid_argument,
         "the {} streams never decoded together: use fewer, or raise --memory or --context", streams.size());
  }
  for (size_t i = 0; i < streams.size(); ++i) {
    const auto* times = &streams[i].times[firsts[i]];
    round.decode_tokens_per_second += static_cast<double>(steps) / seconds(times[steps] - times[0]);
    round.decode_context_tokens +=
        static_cast<double>(2 * firsts[i] + steps + 1) / static_cast<double>(2 * streams.size());
  }
}

/// The streams take the adapters in turn, so neighbours in a batch differ. Without adapters they are one
/// request: started one by one, the first could end before the last had begun.
std::vector<PreparedRequest> prepare_streams(const Model& model, std::span<const Prompt> prompts,
                                             GenerateOptions options, const std::vector<Adapter>& adapters) {
  if (adapters.empty()) return {model.prepare(prompts, 1, options)};
  std::vector<PreparedRequest> requests;
  for (size_t i = 0; i < prompts.size(); ++i) {
    options.adapter = adapters[i % adapters.size()].name;
    requests.push_back(model.prepare(prompts.subspan(i, 1), 1, options));
  }
  return requests;
}

/// Submits prompts of one length together. Prefill is timed until the last of them has its first token, and
/// decoding over the `generate - 1` steps after that, in which every stream decodes.
Round run_round(const Model& model, const std::vector<std::vector<Token>>& prompts, int generate,
                const Sampling& sampling, const std::vector<Adapter>& adapters, const CancelToken& cancel) {
  const int64_t length = std::ssize(prompts[0]);
  const int64_t prompt_tokens = length * std::ssize(prompts);
  // The first streams decode while the others' prompts are read, and must still be going when those end.
  const int64_t head_start =
      generate > 1 && prompts.size() > 1 ? prompt_tokens / least_chunk_tokens + std::ssize(prompts) : 0;
  // Requests that start one by one can be any number of steps apart, so they go on until they are dropped.
  const int64_t most = adapters.empty() || head_start == 0 ? generate + head_start : model.context_tokens();
  const GenerateOptions options{
      .sampling = sampling,
      .max_tokens = static_cast<int>(std::min<int64_t>(most, model.context_tokens())),
      .ignore_eos = true,
      .cancel = cancel};
  const std::vector<Prompt> together(prompts.begin(), prompts.end());
  std::vector<Stream> streams;
  const auto submitted = Clock::now();
  streams.reserve(prompts.size());
  for (const PreparedRequest& request : prepare_streams(model, together, options, adapters)) {
    for (Generation& generation : request.start()) streams.push_back({std::move(generation)});
  }
  auto all_started = submitted;
  for (Stream& stream : streams) {
    stream.read(1, cancel);
    all_started = std::max(all_started, stream.times.at(0));
  }
  Round round{
      .prefill_tokens_per_second = static_cast<double>(prompt_tokens) / seconds(all_started - submitted),
      .decode_context_tokens = static_cast<double>(length)};
  if (generate > 1) time_decoding(streams, all_started, generate - 1, cancel, round);
  // The next round starts on an idle device.
  streams.clear();
  for (ModelStats stats = model.stats(); stats.running + stats.waiting > 0; stats = model.stats())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return round;
}

struct BenchArguments {
  ModelArguments model;
  Sampling sampling;
  int prompt = 512;
  int shared = 0;
  int generate = 128;
  int streams = 1;
  int repeats = 3;
  int random_adapters = 0;
  int adapter_rank = 16;
  bool json = false;
};

/// Random prompts that differ from those of earlier rounds at their first token, and from each other at the
/// first that they do not share.
class PromptMaker {
 public:
  explicit PromptMaker(int vocabulary_size) : vocabulary_size_(vocabulary_size) {}

  std::vector<std::vector<Token>> make(int count, int length, int shared) {
    std::vector<std::vector<Token>> prompts(count, std::vector<Token>(length));
    for (auto& prompt : prompts) {
      for (Token& token : prompt) token = static_cast<Token>(random_() % vocabulary_size_);
      prompt[0] = prompt[shared] = static_cast<Token>(made_++ % vocabulary_size_);
      if (&prompt != prompts.data()) std::copy_n(prompts[0].begin(), shared, prompt.begin());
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
    rounds.push_back(run_round(model, prompts.make(arguments.streams, arguments.prompt, arguments.shared),
                               generate, arguments.sampling, arguments.model.load.adapters,
                               interrupt.token()));
    interrupt.check();
  }
  if (model.stats().total_preemptions > 0) {
    print_note("streams were preempted, which lowers the rates: the memory budget does not hold them all");
  }
  if (arguments.repeats > 0) rounds.erase(rounds.begin());  // The warm-up.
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
  const double passed_over = static_cast<double>(model.indexed_bytes_per_token) *
                             std::max(context_tokens - model.indexed_tokens, 0.0);
  const double stream_bytes = static_cast<double>(model.cache_bytes_per_token) * context_tokens -
                              passed_over +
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

/// In bytes a second. Each is 0 if it was not measured.
struct Bandwidths {
  double device = 0;
  double host = 0;  // only if experts run on the CPU beside a GPU
};

/// The least time for one decode step. It reads the two memories in turn.
double step_floor(const Inspection& model, const Bandwidths& bandwidths, int streams, double context_tokens) {
  const double on_host =
      static_cast<double>(model.cpu_expert_bytes) * (1 - std::pow(1 - model.expert_share, streams));
  return step_bytes(model, streams, context_tokens) / bandwidths.device +
         (on_host > 0 ? on_host / bandwidths.host : 0);
}

void report(const BenchArguments& arguments, const std::string& device, const Inspection& model,
            const Bandwidths& bandwidths, const std::vector<Round>& rounds) {
  const std::vector<double> prefills = column(rounds, &Round::prefill_tokens_per_second);
  const std::vector<double> decodes = column(rounds, &Round::decode_tokens_per_second);
  const double context_tokens = median(column(rounds, &Round::decode_context_tokens));
  const bool measured = bandwidths.device > 0;
  const double share = measured ? median(decodes) / arguments.streams *
                                      step_floor(model, bandwidths, arguments.streams, context_tokens)
                                : 0;
  const bool decoded = arguments.generate > 1;
  if (arguments.json) {
    const auto if_decoded = [&](Json value) { return decoded ? std::move(value) : Json(); };
    return write_json(
        {{"model", arguments.model.model},
         {"device", device},
         {"weights", describe_formats(model)},
         {"attention", model.attention},
         {"weight_bytes", model.weight_bytes},
         {"cpu_experts", model.cpu_experts},
         {"prompt", arguments.prompt},
         {"shared", arguments.shared},
         {"generate", arguments.generate},
         {"streams", arguments.streams},
         {"adapters", model.adapters},
         {"prefill_tokens_per_second", median(prefills)},
         {"decode_tokens_per_second", if_decoded(median(decodes))},
         {"bandwidth_bytes_per_second", measured ? Json(bandwidths.device) : Json()},
         {"host_bandwidth_bytes_per_second", bandwidths.host > 0 ? Json(bandwidths.host) : Json()},
         {"decode_bandwidth_share", measured ? if_decoded(share) : Json()},
         {"prefill_rounds", prefills},
         {"decode_rounds", if_decoded(decodes)}});
  }
  write_output(fmt::format("device   {}\nweights  {}, {}\nprefill  {:.1f} tokens/s ({} x {} tokens)\n",
                           device, format_bytes(model.weight_bytes), describe_formats(model),
                           median(prefills), arguments.streams, arguments.prompt));
  if (!decoded) return;
  std::string limit =
      measured ? fmt::format(", {:.0f}% of the measured {:.1f} GB/s", 100 * share, bandwidths.device / 1e9)
               : "";
  if (bandwidths.host > 0) limit += fmt::format(" and the host's {:.1f}", bandwidths.host / 1e9);
  write_output(fmt::format("decode   {:.1f} tokens/s ({} x {} tokens){}\n", median(decodes),
                           arguments.streams, arguments.generate, limit));
}

void bench(BenchArguments& arguments) {
  if (arguments.shared >= arguments.prompt) {
    fail(ErrorCode::invalid_argument, "--shared {} leaves no token of --prompt {} to tell the streams apart",
         arguments.shared, arguments.prompt);
  }
  LoadOptions& load = arguments.model.load;
  for (int i = 0; i < arguments.random_adapters; ++i)
    load.adapters.push_back({.name = fmt::format("random-{}", i), .random_rank = arguments.adapter_rank});
  load.max_running = load.max_waiting = arguments.streams;
  const Engine engine(arguments.model.engine);
  const Inspection inspection = arguments.model.inspect_on(engine);
  // This takes memory, so it cannot run beside the model. Right after a full GPU is freed, it reads 16% low.
  Bandwidths bandwidths{arguments.repeats > 0 ? engine.measure_bandwidth() : 0};
  if (arguments.repeats > 0 && inspection.cpu_experts > 0)
    bandwidths.host = Engine({DeviceKind::cpu, arguments.model.engine.threads}).measure_bandwidth();
  const auto rounds = run_rounds(arguments.model.load_on(engine), inspection.vocabulary_size, arguments);
  report(arguments, engine.device_name(), inspection, bandwidths, rounds);
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  Command command{"bench", "Measure prefill and decode speed", {}, [arguments] { bench(*arguments); }};
  arguments->model.declare_plain(command);
  arguments->model.declare_adapters(command, "A LoRA adapter to spread the streams over; may be repeated");
  command.options.insert(
      command.options.end(),
      {
          {"--prompt", "N", "Tokens in each prompt (default: 512)", integer(arguments->prompt, 1)},
          {"--shared", "N", "Of those, how many start all prompts alike (default: 0)",
           integer(arguments->shared, 0)},
          {"--generate", "N", "Tokens in each reply; 1 measures prefill alone (default: 128)",
           integer(arguments->generate, 0)},
          {"--streams", "N", "Requests at once (default: 1)", integer(arguments->streams, 1, 4096)},
          {"--repeats", "N", "Rounds after the warm-up; 0 runs the warm-up alone (default: 3)",
           integer(arguments->repeats, 0, 1000)},
          {"--random-weights", "", "MODEL is a config file, and the weights are made up",
           flag(arguments->model.load.random_weights)},
          {"--random-adapters", "N", "Spread the streams over N made-up LoRA adapters",
           integer(arguments->random_adapters, 0, 4096)},
          {"--adapter-rank", "N", "Their rank (default: 16)", integer(arguments->adapter_rank, 1)},
          {"--json", "", "Print JSON", flag(arguments->json)},
      });
  declare_sampling(command, arguments->sampling);
  return command;
}

}  // namespace ingot::cli
