#include "text/grammar/recognizer.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace ingot::grammar {
namespace {

/// Stands for a marker's token in a text. UTF-8 has no such byte.
constexpr uint8_t kMarkerByte = 0xFF;
/// Where a text was blurred, trying a token exactly is quicker than a longer search.
constexpr size_t kMostUnsureThreads = 64;

}  // namespace

size_t Recognizer::Sets::Hash::operator()(const Threads& threads) const {
  uint64_t hash = 0;
  for (const Thread& thread : threads) {
    for (const int32_t part : {thread.node, thread.count, thread.callers, thread.notes}) {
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
  add_fixed_states();
}

void Recognizer::add_fixed_states() {
  add_state({});  // `kRejected`
  add_state({kUnsureMark});
  std::fill_n(&moves_[size_t{kUnsure} * 256], 256, kUnsure);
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

bool Recognizer::pass(const Edge& edge, Thread& thread, bool blurs, Expansion& expansion) {
  switch (edge.kind) {
    case Edge::Kind::below:
      return thread.count < edge.value;
    case Edge::Kind::count:
      if (thread.count >= edge.value) return false;
      if (thread.count != kUncounted) ++thread.count;
      return true;
    case Edge::Kind::unnoted:
      return !notes_.has_index(thread.notes, edge.value);
    case Edge::Kind::note:
      thread.notes = notes_.add_index(thread.notes, edge.value, work_);
      return true;
    case Edge::Kind::any_left:
      return notes_.index_count(thread.notes) < grammar_.edges(edge.value).size();
    case Edge::Kind::enough:
      return std::cmp_greater_equal(notes_.member_count(thread.notes), edge.value);
    case Edge::Kind::open_text:
      thread.notes = notes_.open_text(thread.notes);
      return true;
    case Edge::Kind::close_text:
      if (notes_.repeats(thread.notes)) return false;
      if (notes_.lacks_text(thread.notes)) {
        expansion.is_unsure = true;
        return false;
      }
      expansion.closes_text = true;
      thread.notes = notes_.close_text(thread.notes, blurs, work_);
      return true;
    default:
      return true;
  }
}

const Recognizer::Expansion& Recognizer::expand(State state) {
  if (expansions_[state]) return *expansions_[state];
  Expansion expansion;
  Threads open = states_[state];
  std::set<Thread> seen;
  // By rule and notes, held back until the threads that may share them are found.
  std::map<std::pair<Node, Notes::Id>, Threads> calls;
  while (!open.empty() || !calls.empty()) {
    if (open.empty()) {
      for (auto& [rule, callers] : calls)
        open.push_back({rule.first, 0, callers_.number(std::move(callers)), rule.second});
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
      for (Thread caller : callers_[thread.callers]) {
        if (caller.notes == kLent) caller.notes = thread.notes;
        open.push_back(caller);
      }
    }
    for (const Edge& edge : grammar_.edges(thread.node)) {
      Thread next = thread;
      next.node = edge.to;
      if (edge.kind >= Edge::Kind::bytes) {
        expansion.waiting.emplace_back(&edge, next);
      } else if (edge.kind == Edge::Kind::call || edge.kind == Edge::Kind::lend) {
        const bool lends = edge.kind == Edge::Kind::lend || notes_.is_open(thread.notes);
        if (lends) next.notes = kLent;
        calls[{edge.value, lends ? thread.notes : Notes::kNone}].push_back(next);
      } else if (pass(edge, next, is_blurred(state), expansion)) {
        open.push_back(next);
      }
    }
  }
  waiting_bytes_ += expansion.waiting.capacity() * sizeof(expansion.waiting[0]);
  return expansions_[state].emplace(std::move(expansion));
}

Recognizer::Thread Recognizer::read(const Edge& edge, Thread thread, uint8_t byte, bool blurs) {
  if (edge.kind != Edge::Kind::bytes || edge.value != Edge::kPadding)
    thread.notes = notes_.add_byte(thread.notes, static_cast<char>(byte), blurs, work_);
  return thread;
}

/// Searches for a way to part from all earlier texts. The grammar has no dead ends, so any will do. Where one
/// of them is unknown, it takes two ways.
Recognizer::Outlook Recognizer::outlook(const Thread& start) {
  const bool lacks_text = notes_.lacks_text(start.notes);
  if (!notes_.keeps_text(start.notes) || (!lacks_text && !notes_.follows_earlier(start.notes)))
    return Outlook::open;
  std::set<Thread> seen{start};
  for (Threads open{start}; !open.empty();) {
    if (lacks_text && seen.size() > kMostUnsureThreads) break;
    const State state = state_of({kBlurMark, open.back()});
    open.pop_back();
    if (expand(state).closes_text) return Outlook::open;
    for (const auto& [edge, thread] : expand(state).waiting) {
      const bool is_bytes = edge->kind == Edge::Kind::bytes;
      const bool is_padding = is_bytes && edge->value == Edge::kPadding;
      int ways = 0;
      for (int byte = is_bytes ? edge->low : kMarkerByte; byte <= (is_bytes ? edge->high : kMarkerByte);
           ++byte) {
        const auto letter = static_cast<char>(byte);
        if (!is_padding && !notes_.follows_earlier(thread.notes, {&letter, 1})) ++ways;
        if (ways > (lacks_text ? 1 : 0)) return Outlook::open;
        const Thread next = read(*edge, thread, byte, /*blurs=*/false);
        if (seen.insert(next).second) open.push_back(next);
      }
    }
  }
  return lacks_text ? Outlook::unsure : Outlook::exhausted;
}

Recognizer::State Recognizer::arrive(State from, Threads moved) {
  bool is_unsure = expand(from).is_unsure;
  std::erase_if(moved, [&](const Thread& thread) {
    const Outlook found = outlook(thread);
    is_unsure |= found == Outlook::unsure;
    return found == Outlook::exhausted;
  });
  if (is_unsure) return kUnsure;
  if (moved.empty()) return kRejected;
  if (is_blurred(from)) moved.push_back(kBlurMark);
  return state_of(std::move(moved));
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
      const auto [first, last] = notes_.alike_bytes(thread.notes, byte, is_blurred(state));
      low = std::max({low, int{edge->low}, first});
      high = std::min({high, int{edge->high}, last});
      moved.push_back(read(*edge, thread, byte, is_blurred(state)));
    }
  }
  const State to = arrive(state, std::move(moved));
  std::fill_n(&moves_[static_cast<size_t>(state) * 256 + low], high - low + 1, to);
  return to;
}

Recognizer::State Recognizer::next(State state, Edge::Kind kind, int32_t value) {
  Threads moved;
  for (const auto& [edge, thread] : expand(state).waiting) {
    if (edge->kind == kind && edge->value == value)
      moved.push_back(read(*edge, thread, kMarkerByte, is_blurred(state)));
  }
  return arrive(state, std::move(moved));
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

Recognizer::State Recognizer::blurred(State state) {
  if (!grammar_.opens_texts()) return state;
  Threads threads = states_[state];
  for (Thread& thread : threads) thread.notes = notes_.blur(thread.notes);
  threads.push_back(kBlurMark);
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
  const Notes old_notes = std::exchange(notes_, {});
  std::map<Notes::Id, Notes::Id> note_numbers{{kLent, kLent}};
  const auto renumber = [&](Threads threads) {
    for (Thread& thread : threads) {
      thread.callers = numbers[thread.callers];
      const auto [found, added] = note_numbers.try_emplace(thread.notes);
      if (added) found->second = notes_.copy(old_notes, thread.notes);
      thread.notes = found->second;
    }
    return threads;
  };
  for (int32_t set = 0; set < old.size(); ++set) {
    if (needed[set]) numbers[set] = callers_.number(renumber(old[set]));
  }
  states_ = {};
  expansions_.clear();
  waiting_bytes_ = 0;
  moves_ = std::vector<State>();
  add_fixed_states();
  return add_state(renumber(std::move(kept)));
}

}  // namespace ingot::grammar
