#include "text/grammar/recognizer.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace ingot::grammar {

size_t Recognizer::Sets::Hash::operator()(const Threads& threads) const {
  uint64_t hash = 0;
  for (const Thread& thread : threads) {
    for (const int32_t part : {thread.node, thread.count, thread.callers}) {
      hash = (hash + part + 1) * 0x9E3779B97F4A7C15;
    }
  }
  return hash;
}

int32_t Recognizer::Sets::number(Threads threads) {
  std::sort(threads.begin(), threads.end());
  threads.erase(std::unique(threads.begin(), threads.end()), threads.end());
  const auto [found, added] = numbers_.try_emplace(std::move(threads), size());
  if (added) {
    sets_.push_back(&found->first);
    bytes_ += 96 + found->first.capacity() * sizeof(Thread);
  }
  return found->second;
}

Recognizer::Recognizer(const Grammar& grammar) : grammar_(grammar) {
  add_state({});  // `kRejected`
}

Recognizer::State Recognizer::state_of(Threads threads) {
  work_.spend(4 + 2 * threads.size());
  const int32_t known = states_.size();
  const State state = add_state(std::move(threads));
  if (state == known) work_.spend(128);
  return state;
}

Recognizer::State Recognizer::add_state(Threads threads) {
  const State state = states_.number(std::move(threads));
  expansions_.resize(states_.size());
  moves_.resize(expansions_.size() * 256, -1);
  return state;
}

const Recognizer::Expansion& Recognizer::expand(State state) {
  if (expansions_[state]) return *expansions_[state];
  Expansion expansion;
  Threads open = states_[state];
  std::set<Thread> seen;
  std::map<Node, Threads> calls;  // held back until the threads that may share them are found
  while (!open.empty() || !calls.empty()) {
    if (open.empty()) {
      for (auto& [rule, callers] : calls) open.push_back({rule, 0, callers_.number(std::move(callers))});
      calls.clear();
    }
    const Thread thread = open.back();
    open.pop_back();
    work_.spend(4);
    if (!seen.insert(thread).second) continue;
    work_.spend(2 * grammar_.edges(thread.node).size() +
                (thread.node == kReturn ? callers_[thread.callers].size() : 0));
    if (thread.node == kEnd) expansion.may_end = true;
    if (thread.node == kReturn) {
      open.insert(open.end(), callers_[thread.callers].begin(), callers_[thread.callers].end());
    }
    for (const Edge& edge : grammar_.edges(thread.node)) {
      const bool counts = edge.kind == Edge::Kind::count && thread.count != kUncounted;
      const Thread next{edge.to, thread.count + (counts ? 1 : 0), thread.callers};
      if (edge.kind >= Edge::Kind::bytes) {
        expansion.waiting.emplace_back(&edge, next);
      } else if (edge.kind == Edge::Kind::call) {
        calls[edge.value].push_back(next);
      } else if (edge.kind == Edge::Kind::skip || thread.count < edge.value) {
        open.push_back(next);
      }
    }
  }
  waiting_bytes_ += expansion.waiting.capacity() * sizeof(expansion.waiting[0]);
  return expansions_[state].emplace(std::move(expansion));
}

/// Fills in the neighbouring bytes that take the same edges too.
Recognizer::State Recognizer::add_move(State state, uint8_t byte) {
  Threads moved;
  int low = 0;
  int high = 255;
  work_.spend(4 + expand(state).waiting.size() / 8);
  for (const auto& [edge, thread] : expand(state).waiting) {
    if (edge->kind != Edge::Kind::bytes) continue;
    if (edge->high < byte) {
      low = std::max(low, edge->high + 1);
    } else if (edge->low > byte) {
      high = std::min(high, edge->low - 1);
    } else {
      low = std::max<int>(low, edge->low);
      high = std::min<int>(high, edge->high);
      moved.push_back(thread);
    }
  }
  const State to = moved.empty() ? kRejected : state_of(std::move(moved));
  std::fill_n(&moves_[static_cast<size_t>(state) * 256 + low], high - low + 1, to);
  return to;
}

Recognizer::State Recognizer::next(State state, Edge::Kind kind, int32_t value) {
  Threads moved;
  for (const auto& [edge, thread] : expand(state).waiting) {
    if (edge->kind == kind && edge->value == value) moved.push_back(thread);
  }
  return state_of(std::move(moved));
}

std::vector<int32_t> Recognizer::waiting(State state, Edge::Kind kind) {
  std::vector<int32_t> values;
  for (const auto& [edge, thread] : expand(state).waiting) {
    if (edge->kind == kind) values.push_back(edge->value);
  }
  return values;
}

Recognizer::Threads Recognizer::uncount(Threads threads, int bytes) {
  work_.spend(4 + threads.size());
  for (Thread& thread : threads) {
    if (thread.count < grammar_.safe_count(thread.node) - bytes) thread.count = kUncounted;
  }
  return threads;
}

Recognizer::State Recognizer::without_far_limits(State state, int bytes) {
  // In a string, the threads are those of one character, and their callers have the count.
  Threads threads = states_[state];
  for (Thread& thread : threads) thread.callers = callers_.number(uncount(callers_[thread.callers], bytes));
  return state_of(std::move(threads));
}

Recognizer::State Recognizer::keep_only(State state) {
  Threads kept = states_[state];
  const Sets old = std::exchange(callers_, {});
  // A set names only sets with lower numbers.
  std::vector<bool> needed(old.size());
  for (const Thread& thread : kept) needed[thread.callers] = true;
  for (int32_t set = old.size(); set-- > 0;) {
    if (!needed[set]) continue;
    for (const Thread& thread : old[set]) needed[thread.callers] = true;
  }
  std::vector<int32_t> numbers(old.size());
  const auto renumber = [&](Threads threads) {
    for (Thread& thread : threads) thread.callers = numbers[thread.callers];
    return threads;
  };
  for (int32_t set = 0; set < old.size(); ++set) {
    if (needed[set]) numbers[set] = callers_.number(renumber(old[set]));
  }
  states_ = {};
  expansions_.clear();
  waiting_bytes_ = 0;
  moves_ = std::vector<State>();
  return add_state(renumber(std::move(kept)));
}

}  // namespace ingot::grammar
