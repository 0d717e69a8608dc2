#include "runtime/harness.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>
#include <utility>

#include "plan/sampler.hpp"

namespace ingot {
namespace {

bool is_end(const Request& request, Token token) {
  return std::find(request.end_tokens.begin(), request.end_tokens.end(), token) != request.end_tokens.end();
}

bool same(const ScoredToken& a, const ScoredToken& b) {
  return a.token == b.token && a.logprob == b.logprob && a.top.size() == b.top.size();
}

TokenMask mask_after(std::span<const ScoredToken> reply) {
  uint64_t hash = 0;
  for (const ScoredToken& scored : reply) hash = mix_bits(hash + scored.token + 1);
  return std::make_shared<std::vector<uint32_t>>(1, ~(1U << hash % kFakeVocabulary));
}

/// The readout of the reply's token at `index`, with its adjustments counted from scratch.
Readout solo_readout(const Recorder& recorder, size_t index) {
  const Request& request = recorder.request;
  Readout readout{.top = request.top, .sampler = request.sampler};
  for (Token token = 0; token < kFakeVocabulary; ++token) {
    TokenAdjustment& entry = readout.adjustments.emplace_back();
    entry.token = token;
    entry.in_prompt = std::count(recorder.prompt.begin(), recorder.prompt.end(), token) > 0 ? 1 : 0;
    for (size_t i = 0; i < index; ++i) entry.reply_count += recorder.reply[i].token == token ? 1 : 0;
    if (static_cast<int>(index) < request.min_tokens && is_end(request, token)) entry.bias = -INFINITY;
  }
  if (request.constraint) readout.mask = [&, index] { return mask_after({recorder.reply.data(), index}); };
  return readout;
}

std::string check_ending(const Recorder& recorder) {
  const Request& request = recorder.request;
  if (recorder.ends != 1) return "it ended " + std::to_string(recorder.ends) + " times";
  if (!recorder.failure.empty()) return {};
  if (recorder.usage.generated_tokens != std::ssize(recorder.reply)) return "its usage is wrong";
  if (recorder.reason == FinishReason::cancelled) return recorder.cancel ? "" : "nobody cancelled it";
  if (recorder.progress != std::ssize(request.tokens)) return "its progress stopped short";
  if (request.score_prompt && recorder.prompt_scores.size() + 1 != recorder.prompt.size()) {
    return "its prompt has the wrong number of scores";
  }
  const bool stopped = !recorder.reply.empty() && is_end(request, recorder.reply.back().token);
  if (stopped != (recorder.reason == FinishReason::stop)) return "it ended for the wrong reason";
  return stopped || std::ssize(recorder.reply) == request.max_tokens ? "" : "its reply has the wrong length";
}

/// Spoils some guesses: all results if it is a draft model, and else those of the draft graph.
class FlawedExecutable : public FakeExecutable {
 public:
  FlawedExecutable(const SchedulerOptions& options, int depth, int flaw, bool is_draft_model)
      : FakeExecutable(options, depth), flaw_(flaw), is_draft_model_(is_draft_model) {}

  Ticket submit(const Batch& batch) override {
    const Ticket ticket = FakeExecutable::submit(batch);
    if (is_draft_model_ || batch.guesses) guessing_.insert(ticket);
    return ticket;
  }

  StepResult wait(Ticket ticket) override {
    StepResult results = FakeExecutable::wait(ticket);
    if (guessing_.erase(ticket) == 0) return results;
    for (ReadoutResult& result : results) {
      Token& token = result.token.token;
      if (flaw_ > 0 && mix_bits(++guesses_) % flaw_ == 0 && token != kNoToken)
        token = (token + 1) % kFakeVocabulary;
    }
    return results;
  }

 private:
  int flaw_;
  bool is_draft_model_;
  std::set<Ticket> guessing_;
  uint64_t guesses_ = 0;
};

}  // namespace

std::optional<TokenMask> FakeConstraint::mask(int64_t& steps) {
  const int64_t cost = costs[reply.size() % costs.size()];
  const int64_t now = std::min(steps, cost - spent);
  steps -= now;
  if ((spent += now) < cost) return std::nullopt;
  if (masks_left-- == 0) throw Error(ErrorCode::invalid_argument, "out of masks");
  return mask_after(reply);
}

std::vector<TokenMask> FakeConstraint::masks_after(std::span<const Token> drafts, int64_t& steps) {
  std::vector<ScoredToken> guessed = reply;
  std::vector<TokenMask> masks;
  for (const Token draft : drafts) {
    if ((mask_after(guessed)->front() >> draft & 1) == 0) break;
    guessed.push_back({draft});
    steps -= costs[guessed.size() % costs.size()];
    if (steps < 0) break;
    masks.push_back(mask_after(guessed));
  }
  return masks;
}

void FakeConstraint::accept(Token token) {
  reply.push_back({token});
  spent = 0;
}

std::shared_ptr<FakeConstraint> fake_constraint(std::vector<int64_t> costs) {
  auto constraint = std::make_shared<FakeConstraint>();
  constraint->costs = std::move(costs);
  return constraint;
}

void Recorder::on_progress(int done, int total) {
  if (done <= progress || total != std::ssize(request.tokens))
    throw std::logic_error("progress goes forward");
  progress = done;
}

void Recorder::on_prompt(std::vector<ScoredToken> scores) {
  prompt_scores.insert(prompt_scores.end(), scores.begin(), scores.end());
}

bool Recorder::on_token(ReadoutResult result) {
  reply.push_back(result.token);
  return !is_end(request, result.token.token);
}

void Recorder::on_finish(FinishReason why, const Usage& counts) {
  reason = why;
  usage = counts;
  ++ends;
  ends.notify_all();
}

void Recorder::on_error(const Error& error) {
  failure = error.what();
  ++ends;
  ends.notify_all();
}

std::shared_ptr<Recorder> record(Request& request, std::vector<Token> before) {
  auto recorder = std::make_shared<Recorder>();
  recorder->prompt = std::move(before);
  recorder->prompt.insert(recorder->prompt.end(), request.tokens.begin(), request.tokens.end());
  if (has_penalties(request.sampler)) request.adjustments.add_prompt(recorder->prompt);
  request.top = std::max(request.top, 0);  // logprobs make every bit of the hash count
  recorder->request = request;
  request.listener = recorder;
  return recorder;
}

std::string difference_from_solo(const Recorder& recorder, const SchedulerOptions& options) {
  std::vector<Token> tokens = recorder.prompt;
  for (const ScoredToken& scored : recorder.reply) tokens.push_back(scored.token);
  const auto is_long = [&](size_t length) {
    return options.longest_short > 0 && std::cmp_greater(length, options.longest_short);
  };
  std::vector<std::vector<float>> logits =
      fake_logits(options, tokens, recorder.request.images, is_long(recorder.prompt.size()));
  for (int p = 0; p < std::ssize(recorder.prompt_scores); ++p) {
    const Readout readout{.target = tokens[p + 1], .top = recorder.request.top};
    const auto holds_target = [&](const PromptImage& image) {
      return image.position <= p + 1 && p + 1 < end_of(image);
    };
    const bool given =
        std::any_of(recorder.request.images.begin(), recorder.request.images.end(), holds_target);
    const ScoredToken wanted =
        given ? ScoredToken{tokens[p + 1]} : read_out(logits[p], readout, p, kNoToken).token;
    if (!same(wanted, recorder.prompt_scores[p])) {
      return "prompt score " + std::to_string(p) + " differs";
    }
  }
  for (size_t i = 0; i < recorder.reply.size(); ++i) {
    const int p = static_cast<int>(recorder.prompt.size() + i) - 1;
    if (is_long(p + 1) && !is_long(p)) logits = fake_logits(options, tokens, recorder.request.images, true);
    if (!same(read_out(logits[p], solo_readout(recorder, i), p, kNoToken).token, recorder.reply[i])) {
      return "token " + std::to_string(i) + " differs";
    }
  }
  return check_ending(recorder);
}

std::vector<Token> fake_tokens(int count, int seed) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i)
    tokens[i] = static_cast<Token>(mix_bits(seed * 1000003ULL + i) % kFakeVocabulary);
  if (count > 0) tokens[0] = seed % kFakeVocabulary;
  return tokens;
}

std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::unique_ptr<Executable> fake_draft(const SchedulerOptions& options, int depth, int flaw) {
  return std::make_unique<FlawedExecutable>(options, depth, flaw, /*is_draft_model=*/true);
}

SchedulerOptions without_drafts(SchedulerOptions options) {
  options.drafts = {};
  options.disk.identity[0] ^= 1;
  return options;
}

bool FakeDiskTasks::run_some() {
  if (stalls || (readings.empty() && writings.empty())) return false;
  if (!readings.empty()) {
    readings.back()();
    readings.pop_back();
  }
  if (!writings.empty()) {
    writings.front()();
    writings.pop_front();
  }
  return true;
}

Harness::Harness(const SchedulerOptions& options, int depth, int flaw)
    : scheduler(options),
      disk_tasks_(static_cast<FakeDiskTasks*>(options.disk.tasks)),
      executable_(std::make_unique<FlawedExecutable>(options, depth, flaw, /*is_draft_model=*/false)) {
  if (options.drafts.model && !options.drafts.model->is_layer)
    draft_.emplace(without_drafts(options), fake_draft(options, depth, flaw));
}

std::shared_ptr<Recorder> Harness::add(Request request, std::vector<Token> before) {
  auto recorder = record(request, std::move(before));
  scheduler.add(std::move(request));
  return recorder;
}

std::vector<std::shared_ptr<Recorder>> Harness::add_group(std::vector<Request> requests) {
  std::vector<std::shared_ptr<Recorder>> recorders;
  for (Request& request : requests) recorders.push_back(record(request));
  scheduler.add_group(requests);
  return recorders;
}

bool Harness::make_masks() {
  const bool has_slow = !holds_slow_masks && !slow_masks_.empty();
  if (has_slow) std::erase_if(slow_masks_, [](const auto& source) { return source->make_slowly(); });
  const std::vector<std::shared_ptr<MaskSource>> due = scheduler.due_masks();
  int64_t spare_steps = MaskSource::kSpareSteps;
  for (const auto& source : due) {
    if (!source->make_quickly(spare_steps)) slow_masks_.emplace_back(source)->defer();
  }
  return has_slow || !due.empty();
}

bool Harness::serve_disk() {
  if (disk_tasks_ == nullptr) return false;
  const bool ran = disk_tasks_->run_some();
  const bool is_due =
      scheduler.disk()->due(/*saves=*/true) || (draft_ && draft_->disk()->due(/*saves=*/true));
  scheduler.poll_disk();
  if (!tickets_.empty()) return ran || is_due;
  if (const Transfer transfer = scheduler.next_transfer(/*saves=*/true)) {
    transfer(*executable_);
    ++transfers;
  }
  if (draft_ && draft_->transfer(/*saves=*/true)) ++draft_transfers;
  return ran || is_due;
}

bool Harness::step() {
  const bool used_disk = serve_disk();
  const std::optional<TowerStage> next = tickets_.empty() ? scheduler.next_stage() : std::nullopt;
  if (next) {
    scheduler.commit_stage(*next, executable_->encode(*next->picture, next->stage));
    ++stages;
  }
  if (tickets_.empty() && draft_) {
    std::vector<Request> requests = scheduler.draft_requests();
    draft_requests += static_cast<int>(requests.size());
    draft_->run(std::move(requests));
  }
  const bool masked = make_masks();
  if (tickets_.empty()) {
    std::vector<GuessChain> chains = scheduler.guess_chains();
    draft_requests += static_cast<int>(chains.size());
    Pipeline pipeline(*executable_);
    run_chains(chains, pipeline);
  }
  const bool awaits_transfer = disk_tasks_ != nullptr && scheduler.disk()->has_transfer(/*saves=*/true);
  while (std::ssize(tickets_) < (awaits_transfer ? 1 : executable_->depth())) {
    std::optional<Batch> batch = scheduler.schedule();
    if (!batch) break;
    tickets_.push_back(executable_->submit(*batch));
    rows += static_cast<int>(batch->tokens.size());
    batches.push_back(std::move(*batch));
  }
  if (tickets_.empty()) {
    const bool has_tasks = disk_tasks_ != nullptr && !disk_tasks_->stalls && !disk_tasks_->readings.empty();
    return next.has_value() || masked || used_disk || has_tasks;
  }
  scheduler.commit(executable_->wait(tickets_.front()));
  tickets_.pop_front();
  return true;
}

void Harness::run_out_of_memory() {
  scheduler.blame(Error(ErrorCode::out_of_memory, "no memory"));
  for (; !tickets_.empty(); tickets_.pop_front()) executable_->wait(tickets_.front());
  scheduler.restart();
}

void Harness::drain() {
  for (int steps = 0; steps < 100000 && step(); ++steps) {
  }
  if (scheduler.busy()) throw std::logic_error("every request ends");
}

}  // namespace ingot
