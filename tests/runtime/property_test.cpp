#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "runtime/harness.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

constexpr int kShortContext = 100;
constexpr int kImageSide = 4;

/// From `least` to `most`; it shrinks toward `least`.
int pick(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

bool one_in(int count) {
  return pick(1, count) == count;
}

SchedulerOptions pick_options() {
  SchedulerOptions options{.max_waiting = 1000};
  StepLimits& limits = options.limits;
  limits.segments = pick(1, 6);
  limits.rows = pick(limits.segments, 40);
  limits.readouts = pick(limits.segments, limits.rows);
  if (one_in(2)) options.images = fake_tower(/*whole=*/one_in(2), /*places=*/one_in(2));
  if (options.images.whole) limits.rows = std::max(limits.rows, kImageSide * kImageSide + limits.segments);
  if (one_in(2)) options.states = {limits.segments + pick(0, one_in(2) ? 2 : 20), 1};
  for (int count = pick(options.states.slots > 0 ? 0 : 1, 2); count > 0; --count) {
    GroupLayout group{.window = one_in(2) ? pick(1, 24) : 0, .page_tokens = pick(1, 16), .page_bytes = 1};
    group.pages =
        group.least_pool(kShortContext, limits.rows) + (one_in(2) ? pick(0, 100) / group.page_tokens : 0);
    options.groups.push_back(group);
  }
  if (one_in(4)) options.longest_short = pick(1, kShortContext);
  options.drafts = {.enabled = !one_in(3), .costs = {.row = 0.05 * pick(0, 2), .step = 0.1 * pick(0, 1)}};
  if (options.drafts.enabled && one_in(2)) {
    options.drafts.model = {.step_cost = 0.1,
                            .context_tokens = kShortContext,
                            .vocabulary_size = kFakeVocabulary,
                            .is_layer = !one_in(3)};
    options.drafts.model->has_state =
        options.drafts.model->is_layer && options.states.slots > 0 && !one_in(3);
  }
  return options;
}

/// Clients that arrive, cancel, and step, fork and close sessions, between the scheduler's steps.
class Crowd {
 public:
  Crowd()
      : options_(perhaps_with_disk(pick_options())), harness_(options_, pick(1, 3), /*flaw=*/pick(0, 6)) {}

  void act() {
    const int action = pick(0, 11);
    if (action < 4) generate();
    if (action == 4 && !recorders_.empty()) any_of(recorders_)->cancel = true;
    if (action > 4 && action < 8) use_session();
    if (action >= 8) {
      for (int steps = pick(1, 12); steps > 0; --steps) step();
    }
    disk_tasks_.stalls = one_in(5);
    if (one_in(folder_ ? 10 : 40)) {
      harness_.run_out_of_memory();
      ++faults_;
    }
  }

  void finish(bool device_fails) {
    if (device_fails) {
      harness_.scheduler.fail(Error(ErrorCode::device, "broken"));
    } else {
      for (const auto& recorder : recorders_) recorder->lags = false;
      disk_tasks_.stalls = false;
      harness_.drain();
    }
    for (const auto& recorder : recorders_) {
      RC_ASSERT(difference_from_solo(*recorder, options_) == "");
      const bool poisoned = std::count(recorder->prompt.begin(), recorder->prompt.end(), kPoison) > 0;
      const bool blamed = recorder->failure == "no memory" && faults_-- > 0;
      RC_ASSERT(recorder->failure.empty() || poisoned || blamed || device_fails);
    }
    for (const Talk& talk : sessions_) harness_.scheduler.close(talk.id);
    const ModelStats stats = harness_.scheduler.stats();
    RC_ASSERT(stats.cache_used_bytes == 0);
    RC_ASSERT(stats.running + stats.waiting == 0);
    RC_CLASSIFY(stats.total_encoded_images > 0, "images");
    RC_CLASSIFY(harness_.transfers > 0, "on disk");
    RC_CLASSIFY(stats.total_accepted_tokens > 0, "drafted");
    RC_CLASSIFY(stats.total_preemptions > 0, "preempted");
    RC_CLASSIFY(stats.total_cached_tokens > 0, options_.states.slots > 0 ? "restored" : "cached");
  }

 private:
  struct Talk {
    SessionId id = kNoSession;
    std::shared_ptr<Recorder> last;
  };

  template <class T>
  static T& any_of(std::vector<T>& items) {
    return items[pick(0, static_cast<int>(items.size()) - 1)];
  }

  SchedulerOptions perhaps_with_disk(const SchedulerOptions& options) {
    if (!one_in(3)) return options;
    const int64_t most_bytes = EntryFolder::file_bytes(1) * (one_in(3) ? pick(1, 50) : 10000);
    return with_disk(options,
                     {std::make_shared<EntryFolder>(folder_.emplace().path(), most_bytes), {}, &disk_tasks_});
  }

  /// Listeners that lag catch up now and then.
  void step() {
    const bool catches_up = one_in(2);
    for (const auto& recorder : recorders_) {
      recorder->lags = true;
      if (catches_up) recorder->read = recorder->reply.size();
    }
    harness_.step();
  }

  /// Often starts as an earlier prompt and its reply did.
  std::vector<Token> pick_prompt() {
    std::vector<Token> tokens;
    copied_ = recorders_.empty() || one_in(3) ? nullptr : any_of(recorders_).get();
    if (copied_ != nullptr) {
      tokens = copied_->prompt;
      for (const ScoredToken& scored : copied_->reply) tokens.push_back(scored.token);
      if (one_in(2)) tokens.resize(pick(1, static_cast<int>(tokens.size())));
    }
    for (const Token token : fake_tokens(pick(tokens.empty() ? 1 : 0, 45), pick(0, 5)))
      tokens.push_back(token);
    tokens.resize(std::min<size_t>(tokens.size(), kShortContext));
    if (one_in(15)) tokens.back() = kPoison;
    return tokens;
  }

  /// Often those of an earlier prompt, or some that differ from them only in content.
  std::vector<PromptImage> pick_images(int tokens) {
    std::vector<PromptImage> images;
    if (copied_ != nullptr && !one_in(5)) images = copied_->request.images;
    if (!images.empty() && one_in(4)) {
      PromptImage& image = any_of(images);
      image = fake_image(image.position, image.picture->width, image.picture->height, pick(0, 2));
    }
    for (int count = pick(0, 2); count > 0; --count) {
      const int position = (images.empty() ? 0 : end_of(images.back()) + 1) + pick(0, 12);
      images.push_back(fake_image(position, pick(1, kImageSide), pick(1, kImageSide), pick(0, 2)));
    }
    std::erase_if(images, [&](const PromptImage& image) { return end_of(image) >= tokens; });
    return images;
  }

  void generate() {
    std::vector<Request> group{pick_request()};
    for (int more = one_in(3) ? pick(1, 7) : 0; more > 0; --more) {
      Request& request = group.emplace_back(one_in(2) ? pick_request() : Request(group.back()));
      if (request.constraint) request.constraint = pick_constraint();
      ++request.sampler.seed;
    }
    for (auto& recorder : harness_.add_group(std::move(group))) recorders_.push_back(std::move(recorder));
  }

  /// Some of its masks may be slow.
  static std::shared_ptr<Constraint> pick_constraint() {
    std::vector<int64_t> costs(pick(1, 50), 1);
    for (int slow = pick(0, 3); slow > 0; --slow) any_of(costs) = pick(1, 8) * MaskSource::kSpareSteps / 2;
    return fake_constraint(std::move(costs));
  }

  Request pick_request() {
    Request request{.tokens = pick_prompt()};
    if (options_.images.stages > 0) request.images = pick_images(static_cast<int>(request.tokens.size()));
    for (const PromptImage& image : request.images) {
      std::fill(request.tokens.begin() + image.position, request.tokens.begin() + end_of(image), 0);
    }
    request.max_tokens = pick(0, kShortContext - static_cast<int>(request.tokens.size()));
    for (int count = pick(0, 2); count > 0; --count) {
      request.boundaries.push_back(pick(1, static_cast<int>(request.tokens.size())));
    }
    request.score_prompt = one_in(4);
    request.stops_on_text = one_in(3);
    if (one_in(3)) request.constraint = pick_constraint();
    if (one_in(4)) request.scope = {pick(1, 2)};
    if (one_in(2)) request.sampler = {.temperature = 1, .seed = static_cast<uint64_t>(pick(0, 3))};
    if (one_in(3)) {
      request.sampler.repetition_penalty = 1.5;
      request.sampler.frequency_penalty = 0.25;
    }
    if (one_in(3)) {
      request.end_tokens = {0};
      request.min_tokens = pick(0, request.max_tokens);
    }
    return request;
  }

  void use_session() {
    if (sessions_.empty() || one_in(5)) return start_session(pick_prompt());
    Talk& talk = any_of(sessions_);
    if (one_in(10)) {
      talk.last->cancel = true;
      return harness_.scheduler.close(talk.id);
    }
    const int room = kShortContext - static_cast<int>(talk.last->prompt.size());
    if (!harness_.scheduler.between_steps(talk.id) || room == 0) return;
    if (one_in(4)) {
      harness_.scheduler.share(talk.id);
      return start_session(joined(talk.last->prompt, fake_tokens(1, pick(0, 5))));
    }
    const int count = one_in(3) ? pick(1, room) : 1;
    Request request{.tokens = fake_tokens(count, pick(0, 5)), .max_tokens = 1, .session = talk.id};
    talk.last = recorders_.emplace_back(harness_.add(std::move(request), talk.last->prompt));
  }

  void start_session(std::vector<Token> tokens) {
    const SessionId id = sessions_.size() + 1;
    recorders_.push_back(harness_.add({.tokens = std::move(tokens), .max_tokens = 1, .session = id}));
    sessions_.push_back({id, recorders_.back()});
  }

  std::optional<TempFolder> folder_;
  FakeDiskTasks disk_tasks_;
  SchedulerOptions options_;
  Harness harness_;
  std::vector<std::shared_ptr<Recorder>> recorders_;
  std::vector<Talk> sessions_;
  int faults_ = 0;
  const Recorder* copied_ = nullptr;  // whose tokens the last prompt started with
};

TEST(SchedulerProperty, EveryRequestEndsAsItWouldAloneAndNothingLeaks) {
  EXPECT_TRUE(rc::check([] {
    Crowd crowd;
    for (int actions = pick(1, 60); actions > 0; --actions) crowd.act();
    crowd.finish(/*device_fails=*/one_in(10));
  }));
}

}  // namespace
}  // namespace ingot
