#include "device/cuda/expert_service.hpp"

#include <chrono>

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

static_assert(sizeof(PostedChoice) == sizeof(cpu::Choice) &&
              offsetof(PostedChoice, weight) == offsetof(cpu::Choice, weight));

/// The bytes of each buffer.
struct PinnedSizes {
  PinnedSizes(ExpertService::Layers layers, int64_t count) {
    for (const op::Experts* op : layers) {
      rows = std::max(rows, count * 4 * cpu::Rows::stride_for(op->up.weight->columns()));
      choices = std::max(choices, count * op->router.chosen * int64_t{sizeof(PostedChoice)});
      sums = std::max(sums, count * 4 * padded(op->output_width()));
    }
  }

  int64_t rows = 0;
  int64_t choices = 0;
  int64_t sums = 0;
};

}  // namespace

ExpertService::ExpertService(Layers layers, cpu::GuestExperts& experts, int rows)
    : experts_(experts),
      wait_for_value_(reinterpret_cast<decltype(wait_for_value_)>(driver_function("cuStreamWaitValue32"))) {
  for (const op::Experts* op : layers) widths_.push_back({op->up.weight->columns(), op->output_width()});
  const PinnedSizes sizes(layers, rows);
  rows_ = Buffer::on_host(sizes.rows);
  choices_ = Buffer::on_host(sizes.choices);
  sums_ = Buffer::on_host(sizes.sums);
  thread_ = std::thread([this] { serve(); });
}

ExpertService::~ExpertService() {
  state_ = State::stopping;
  state_.notify_one();
  thread_.join();
}

int64_t ExpertService::bytes_for(Layers layers, int rows) {
  const PinnedSizes sizes(layers, rows);
  return sizes.rows + sizes.choices + sizes.sums;
}

void ExpertService::set_watching(bool watching) {
  state_ = watching ? State::watching : State::resting;
  state_.notify_one();
}

void ExpertService::post(const Queue& queue, Posting posting, int rows) const {
  posting.mailbox = mailbox_.data<Mailbox>();
  posting.rows = rows_.data<float>();
  posting.row_stride = cpu::Rows::stride_for(posting.width);
  posting.choices = choices_.data<PostedChoice>();
  post_rows(queue, posting, rows);
}

const float* ExpertService::await(const Queue& queue) const {
  // A kernel that spun here would save 6 us, but could be stopped by the watchdog of a GPU that has a
  // display.
  const auto layer = reinterpret_cast<CUdeviceptr>(&mailbox_.data<Mailbox>()->layer);
  const CUresult status = wait_for_value_(queue.stream, layer, Mailbox::kEmpty, CU_STREAM_WAIT_VALUE_EQ);
  if (status != CUDA_SUCCESS)
    fail(ErrorCode::device, "CUDA failed to wait for the CPU's experts: error {}", static_cast<int>(status));
  return sums_.data<float>();
}

void ExpertService::serve() {
  using Clock = std::chrono::steady_clock;
  // The requests of decoding steps are closer than this, and those of a long prompt can wait for a nap.
  constexpr std::chrono::milliseconds kSpinFor(20);
  constexpr std::chrono::microseconds kNap(100);
  Mailbox& mailbox = *mailbox_.data<Mailbox>();
  const std::atomic_ref layer(mailbox.layer);
  for (auto since = Clock::now(); state_ != State::stopping;) {
    if (const uint32_t posted = layer.load(std::memory_order_acquire); posted != Mailbox::kEmpty) {
      answer({posted, mailbox.rows});
      layer.store(Mailbox::kEmpty, std::memory_order_release);
    } else if (state_ == State::resting) {
      state_.wait(State::resting);
    } else {
      if (Clock::now() - since > kSpinFor) std::this_thread::sleep_for(kNap);
      continue;
    }
    since = Clock::now();
  }
}

void ExpertService::answer(const Mailbox& request) {
  const int layer = static_cast<int>(request.layer) - 1;
  experts_.run(layer, {rows_.data<float>(), request.rows, widths_[layer].input}, choices_.data<cpu::Choice>(),
               sums_.data<float>(), padded(widths_[layer].output));
}

}  // namespace ingot::cuda
