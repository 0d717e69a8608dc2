#include "checkpoint/views.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <mutex>

#include "base/fail.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/widening.hpp"

namespace ingot {
namespace {

constexpr std::array kRowParts = {&WeightRows::data, &WeightRows::scales, &WeightRows::offsets,
                                  &WeightRows::factors};

void clear(WeightRows& rows) {
  for (const auto part : kRowParts) (rows.*part).clear();
}

void append(WeightRows& rows, const WeightRows& more) {
  for (const auto part : kRowParts)
    (rows.*part).insert((rows.*part).end(), (more.*part).begin(), (more.*part).end());
}

/// Calls `visit(run, first row in it, rows)` for each run of `length` rows that [first, first + count) meets.
template <class Visit>
void for_each_run(int first, int count, int length, const Visit& visit) {
  for (int row = first, taken = 0; row < first + count; row += taken) {
    taken = std::min(length - row % length, first + count - row);
    visit(row / length, row % length, taken);
  }
}

class SelectedRows final : public Weight {
 public:
  SelectedRows(WeightPtr source, int period, int start, int length)
      : Weight(source->name(), source->rows() / period * length, source->columns(), source->format()),
        source_(std::move(source)),
        period_(period),
        start_(start),
        length_(length) {}

  void read(int first, int count, WeightRows& out) const override {
    if (length_ == 1 && count > 0) return read_single_rows(first, count, out);
    clear(out);
    WeightRows piece;
    for_each_run(first, count, length_, [&](int run, int row, int taken) {
      source_->read(run * period_ + start_ + row, taken, piece);
      append(out, piece);
    });
  }

  std::optional<float> placeholder_spread() const override { return source_->placeholder_spread(); }

 private:
  /// Reading the rows between them too costs less than a system call for each.
  void read_single_rows(int first, int count, WeightRows& out) const {
    const int span = (count - 1) * period_ + 1;
    source_->read(first * period_ + start_, span, out);
    for (const auto part : kRowParts) {
      std::vector<std::byte>& bytes = out.*part;
      const size_t size = bytes.size() / span;
      for (size_t row = 1; row < static_cast<size_t>(count) && size > 0; ++row) {
        std::memmove(&bytes[row * size], &bytes[row * period_ * size], size);
      }
      bytes.resize(count * size);
    }
  }

  WeightPtr source_;
  int period_;
  int start_;
  int length_;
};

class ReorderedRows final : public Weight {
 public:
  ReorderedRows(WeightPtr source, int start, int length, std::vector<int> order)
      : Weight(source->name(), source->rows(), source->columns(), source->format()),
        source_(std::move(source)),
        start_(start),
        length_(length),
        order_(std::move(order)) {}

  std::optional<float> placeholder_spread() const override { return source_->placeholder_spread(); }

  void read(int first, int count, WeightRows& out) const override {
    // Rows that lie this close are read at once, with those between them.
    constexpr int kMostSpan = 256;
    clear(out);
    WeightRows span;
    for (int row = first, end = first; row < first + count; row = end) {
      int low = stored_row(row);
      int high = low;
      for (; end < first + count &&
             std::max(high, stored_row(end)) - std::min(low, stored_row(end)) < kMostSpan;
           ++end) {
        low = std::min(low, stored_row(end));
        high = std::max(high, stored_row(end));
      }
      source_->read(low, high - low + 1, span);
      for (const auto part : kRowParts) {
        const int64_t size = std::ssize(span.*part) / (high - low + 1);
        for (int i = row; i < end; ++i) {
          const auto from = (span.*part).begin() + (stored_row(i) - low) * size;
          (out.*part).insert((out.*part).end(), from, from + size);
        }
      }
    }
  }

 private:
  int stored_row(int row) const {
    if (row < start_) return row;
    const int place = (row - start_) / length_ % static_cast<int>(order_.size());
    return row + (order_[place] - place) * length_;
  }

  WeightPtr source_;
  int start_;
  int length_;
  std::vector<int> order_;
};

/// Changes each part of the rows of `source`, once they have been read.
class Rewritten final : public Weight {
 public:
  using Rewrite = std::function<void(int rows, WeightRows& parts)>;

  Rewritten(WeightPtr source, WeightFormat format, Rewrite rewrite)
      : Weight(source->name(), source->rows(), source->columns(), format),
        source_(std::move(source)),
        rewrite_(std::move(rewrite)) {}

  void read(int first, int count, WeightRows& out) const override {
    source_->read(first, count, out);
    rewrite_(count, out);
  }

  std::optional<float> placeholder_spread() const override { return source_->placeholder_spread(); }

 private:
  WeightPtr source_;
  Rewrite rewrite_;
};

class StackedRows final : public Weight {
 public:
  StackedRows(std::string name, std::vector<WeightPtr> parts, std::vector<int> starts)
      : Weight(std::move(name), starts.back(), parts[0]->columns(), parts[0]->format()),
        parts_(std::move(parts)),
        starts_(std::move(starts)) {}

  void read(int first, int count, WeightRows& out) const override {
    clear(out);
    WeightRows piece;
    auto part = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    for (int row = first; row < first + count; row = starts_[++part]) {
      const int taken = std::min(first + count, starts_[part + 1]) - row;
      parts_[part]->read(row - starts_[part], taken, taken == count ? out : piece);
      append(out, piece);
    }
  }

 private:
  std::vector<WeightPtr> parts_;
  std::vector<int> starts_;  // the first row of each part, and then the number of all rows
};

class Computed final : public Weight {
 public:
  /// Gives so many rows from a first one.
  using Compute = std::function<std::vector<float>(int, int)>;

  Computed(std::string name, int rows, int columns, FloatType type, Compute compute)
      : Weight(std::move(name), rows, columns, {type}), compute_(std::move(compute)) {}

  void read(int first, int count, WeightRows& out) const override {
    clear(out);
    out.data.resize(count * row_bytes());
    from_floats(format().type, compute_(first, count).data(), int64_t{count} * columns(), out.data.data());
  }

 private:
  Compute compute_;
};

/// Writes columns [first, first + count) of a [height, width] matrix as rows.
template <size_t kBytes>
void gather_columns(const std::byte* from, size_t height, size_t width, size_t first, size_t count,
                    std::byte* to) {
  constexpr size_t kBand = 32;  // rows, whose cache lines serve the following columns too
  for (size_t top = 0; top < height; top += kBand) {
    for (size_t column = 0; column < count; ++column) {
      for (size_t row = top; row < std::min(top + kBand, height); ++row) {
        std::memcpy(to + (column * height + row) * kBytes, from + (row * width + first + column) * kBytes,
                    kBytes);
      }
    }
  }
}

}  // namespace

WeightPtr select_rows(WeightPtr source, int period, int first, int count) {
  return std::make_shared<SelectedRows>(std::move(source), period, first, count);
}

WeightPtr reorder_rows(WeightPtr source, int first, int length, std::vector<int> order) {
  return std::make_shared<ReorderedRows>(std::move(source), first, length, std::move(order));
}

WeightPtr reorder_columns(WeightPtr source, std::vector<int> order) {
  const WeightFormat format = source->format();
  const auto length = source->columns() / std::ssize(order);
  if (format.quantized() && length % format.group != 0) {
    fail(ErrorCode::unsupported, "{} has heads of {} columns, which split its groups of {}", source->name(),
         length, format.group);
  }
  return std::make_shared<Rewritten>(
      std::move(source), format, [order = std::move(order)](int rows, WeightRows& parts) {
        for (const auto part : kRowParts) {
          const std::vector<std::byte> stored = parts.*part;
          if (stored.empty() || part == &WeightRows::factors) continue;
          const size_t runs = rows * order.size();
          const size_t size = stored.size() / runs;
          for (size_t run = 0; run < runs; ++run) {
            const size_t place = run % order.size();
            std::memcpy(&(parts.*part)[run * size], &stored[(run - place + order[place]) * size], size);
          }
        }
      });
}

WeightPtr retyped(WeightPtr source, FloatType type) {
  const WeightFormat from = source->format();
  WeightFormat to = from;
  to.type = type;
  if (to == from || from.has_byte_scales()) return source;
  return std::make_shared<Rewritten>(std::move(source), to, [from, type](int /*rows*/, WeightRows& parts) {
    for (const auto part : kRowParts) {
      if (part == &WeightRows::data && from.quantized()) continue;
      std::vector<float> values((parts.*part).size() / size_of(from.type));
      to_floats(from.type, (parts.*part).data(), std::ssize(values), values.data());
      (parts.*part).resize(values.size() * size_of(type));
      from_floats(type, values.data(), std::ssize(values), (parts.*part).data());
    }
  });
}

WeightPtr select_columns(const WeightPtr& source, int period, int first, int count) {
  return computed(source->name(), 1, source->columns() / period * count, source->format().type, [=] {
    const std::vector<float> all = read_floats(*source);
    std::vector<float> selected;
    for (size_t start = first; start < all.size(); start += period) {
      selected.insert(selected.end(), &all[start], &all[start] + count);
    }
    return selected;
  });
}

WeightPtr stack_rows(std::string name, std::vector<WeightPtr> parts) {
  std::vector<int> starts{0};
  for (const WeightPtr& part : parts) {
    starts.push_back(starts.back() + part->rows());
    if (part->format() == parts[0]->format()) continue;
    fail(ErrorCode::unsupported, "{} is {} and {} is {}, but they must have one format", parts[0]->name(),
         describe(parts[0]->format()), part->name(), describe(part->format()));
  }
  return std::make_shared<StackedRows>(std::move(name), std::move(parts), std::move(starts));
}

WeightPtr computed_rows(std::string name, int rows, int columns, FloatType type,
                        std::function<std::vector<float>(int, int)> compute) {
  return std::make_shared<Computed>(std::move(name), rows, columns, type, std::move(compute));
}

WeightPtr assembled(std::string name, int rows, int columns, FloatType type,
                    std::vector<PlacedWeight> parts) {
  return computed_rows(
      std::move(name), rows, columns, type, [columns, parts = std::move(parts)](int first, int count) {
        std::vector<float> values(int64_t{count} * columns);
        std::vector<float> piece;
        for (const auto& [weight, top, left] : parts) {
          const int from = std::max(first, top);
          const int end = std::min(first + count, top + weight->rows());
          if (from >= end) continue;
          const int64_t width = weight->columns();
          piece.resize((end - from) * width);
          read_floats(*weight, from - top, end - from, piece.data());
          for (int64_t row = from; row < end; ++row)
            std::copy_n(&piece[(row - from) * width], width, &values[(row - first) * columns + left]);
        }
        return values;
      });
}

WeightPtr computed(std::string name, int rows, int columns, FloatType type,
                   std::function<std::vector<float>()> compute) {
  return std::make_shared<Computed>(std::move(name), rows, columns, type,
                                    [columns, all = std::move(compute)](int first, int /*count*/) {
                                      std::vector<float> values = all();
                                      values.erase(values.begin(), values.begin() + int64_t{first} * columns);
                                      return values;
                                    });
}

WeightPtr remade_rows(const WeightPtr& source, int rows, int columns, FloatType type,
                      std::function<void(const float* in, float* out)> remake) {
  if (const std::optional<float> spread = source->placeholder_spread()) {
    return random_weight(source->name(), rows, columns, {type}, {.spread = *spread, .placeholder = true});
  }
  const int share = source->rows() / rows;
  return std::make_shared<Computed>(source->name(), rows, columns, type,
                                    [=, fill = std::move(remake)](int first, int count) {
                                      const int64_t inputs = int64_t{share} * source->columns();
                                      std::vector<float> in(count * inputs);
                                      read_floats(*source, first * share, count * share, in.data());
                                      std::vector<float> out(int64_t{count} * columns);
                                      for (int64_t row = 0; row < count; ++row)
                                        fill(&in[row * inputs], &out[row * columns]);
                                      return out;
                                    });
}

WeightPtr adjusted(const WeightPtr& source, float factor, float offset, FloatType type) {
  return computed(source->name(), source->rows(), source->columns(), type, [=] {
    std::vector<float> values = read_floats(*source);
    for (float& value : values) value = value * factor + offset;
    return values;
  });
}

WeightPtr constant(std::string name, int rows, int columns, float value, FloatType type) {
  return std::make_shared<Computed>(std::move(name), rows, columns, type, [=](int /*first*/, int count) {
    return std::vector<float>(int64_t{count} * columns, value);
  });
}

class Transposer::Recent {
 public:
  /// Rows [first, first + count) of `source`.
  std::shared_ptr<const WeightRows> read(const WeightPtr& source, int first, int count) {
    const std::shared_ptr<Entry> entry = find_or_add(source, first);
    const std::lock_guard lock(entry->filling);
    if (!entry->filled) source->read(first, count, entry->rows);
    entry->filled = true;
    return {entry, &entry->rows};
  }

 private:
  static constexpr size_t kKept = 4;

  struct Entry {
    WeightPtr source;
    int first = 0;
    std::mutex filling;
    bool filled = false;
    WeightRows rows;
  };

  std::shared_ptr<Entry> find_or_add(const WeightPtr& source, int first) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Entry>& entry : entries_) {
      if (entry->source == source && entry->first == first) return entry;
    }
    if (entries_.size() == kKept) entries_.pop_front();
    const std::shared_ptr<Entry>& entry = entries_.emplace_back(std::make_shared<Entry>());
    entry->source = source;
    entry->first = first;
    return entry;
  }

  std::mutex mutex_;
  std::deque<std::shared_ptr<Entry>> entries_;
};

class Transposer::View final : public Weight {
 public:
  View(WeightPtr source, int count, std::shared_ptr<Recent> recent)
      : Weight(source->name(), count * source->columns(), source->rows() / count, source->format()),
        source_(std::move(source)),
        recent_(std::move(recent)) {}

  void read(int first, int count, WeightRows& out) const override {
    clear(out);
    out.data.resize(count * row_bytes());
    std::byte* to = out.data.data();
    const auto gather = size_of(format().type) == 2 ? gather_columns<2> : gather_columns<4>;
    for_each_run(first, count, source_->columns(), [&](int matrix, int row, int taken) {
      const auto stored = recent_->read(source_, matrix * columns(), columns());
      gather(stored->data.data(), columns(), source_->columns(), row, taken, to);
      to += taken * row_bytes();
    });
  }

 private:
  WeightPtr source_;
  std::shared_ptr<Recent> recent_;
};

Transposer::Transposer() : recent_(std::make_shared<Recent>()) {}

WeightPtr Transposer::transposed(WeightPtr source, int count) const {
  if (!source->format().quantized()) return std::make_shared<View>(std::move(source), count, recent_);
  const auto read = [source](int first, int rows) {
    std::vector<float> values(int64_t{rows} * source->columns());
    read_floats(*source, first, rows, values.data());
    return values;
  };
  WeightPtr floats = computed_rows(source->name(), source->rows(), source->columns(), FloatType::f32, read);
  return in_8_bits(std::make_shared<View>(std::move(floats), count, recent_));
}

}  // namespace ingot
