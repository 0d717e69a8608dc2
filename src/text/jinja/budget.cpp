#include "text/jinja/budget.hpp"

namespace ingot::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : outer_(current), limits_(limits), left_(limits) {
  current = this;
}

Budget::~Budget() {
  current = outer_;
}

void spend(size_t steps) {
  if (current == nullptr) return;
  current->left_.steps -= static_cast<int64_t>(steps);
  if (current->left_.steps < 0) refuse("rendering passes the limit of {} steps", current->limits_.steps);
}

void spend_on_bytes(size_t bytes) {
  spend(1 + bytes / 16);
}

Allocation::Allocation(size_t bytes) : budget_(current) {
  grow(bytes);
}

Allocation::~Allocation() {
  if (budget_ != nullptr) budget_->left_.memory_bytes += bytes_;
}

void Allocation::grow(size_t bytes) {
  if (budget_ == nullptr) return;
  const auto more = static_cast<int64_t>(bytes);
  if (more > budget_->left_.memory_bytes) {
    refuse("rendering passes the memory limit of {}", format_bytes(budget_->limits_.memory_bytes));
  }
  budget_->left_.memory_bytes -= more;
  bytes_ += more;
}

}  // namespace ingot::jinja
