#include "text/grammar/number_rules.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

namespace ingot::grammar {
namespace {

constexpr int kIntegerDigits = 19;   // unless the range holds only longer numbers
constexpr int kFractionDigits = 17;  // after the zeros with which every number of the range starts
constexpr int kExactDigits = 15;     // a double holds any integer of these many
constexpr int kLargestExponent = 99;
constexpr int kLargestScale = 12;
constexpr int64_t kLargestMultiple = std::numeric_limits<int32_t>::max();

double power_of_ten(int exponent) {
  double power = 1;
  while (exponent-- > 0) power *= 10;
  return power;
}

/// Whether it is the double nearest to a numeral with `scale` digits after the point.
bool has_scale(double number, int scale) {
  return std::round(number * power_of_ten(scale)) / power_of_ten(scale) == number;
}

/// The digits of a number that is not negative. A numeral that lies on one side of them is read as a double
/// on the same side of the number.
struct Decimal {
  std::string whole;
  std::string fraction;

  explicit Decimal(double number) {
    if (number == std::floor(number)) {
      whole = fmt::format("{:.0f}", std::abs(number));
      return;
    }
    std::string text = fmt::format("{}", number);  // the shortest that reads back, like 12.5 or 1.25e-07
    if (const size_t e = text.find('e'); e != std::string::npos) {
      const int zeros = -std::stoi(text.substr(e + 1)) - 1;
      text.resize(e);
      std::erase(text, '.');
      text = "0." + std::string(zeros, '0') + text;
    }
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(whole.size() + 1);
  }

  /// Without a point, and with `width` digits before where it would be.
  std::string padded(int width) const { return std::string(width - whole.size(), '0') + whole + fraction; }
};

/// Numerals without sign or exponent, from `low` to `high`. They are compared a digit at a time, as if all
/// were padded with zeros to `width` digits before the point.
class Numerals {
 public:
  /// With `decimals`, a numeral has a point and up to that many digits after it, of which the last is no zero
  /// if it is `trimmed`. Of `steps`, only the multiple counts.
  Numerals(Grammar& grammar, const Decimal& low, const Decimal& high, int width, int decimals,
           const NumberRange& steps = {}, bool trimmed = false)
      : grammar_(grammar),
        width_(width),
        decimals_(decimals),
        multiple_(std::max<int64_t>(steps.multiple, 1)),
        trimmed_(trimmed),
        weights_(width + std::max(decimals, steps.scale)) {
    if (std::ssize(low.whole) > width) return;
    low_ = low.padded(width);
    high_ = std::ssize(high.whole) > width ? std::string(width + decimals, '9') : high.padded(width);
    low_end_ = static_cast<int>(low_.find_last_not_of('0') + 1);
    int64_t weight = 1;
    for (int place = width + steps.scale; place-- > 0; weight = weight * 10 % multiple_)
      weights_[place] = weight;
    start_ = grammar.add();
    bool at_high = true;
    for (int place = 0; place < width; ++place) {
      add_digits(start_, {place, true, at_high, 0}, place + 1 == width ? 0 : 1);
      if (low_[place] != '0') break;
      at_high = at_high && high_[place] == '0';
    }
  }

  Node start() const { return start_; }

 private:
  /// The next place, whether the digits so far equal those of each bound, and their remainder.
  using State = std::tuple<int, bool, bool, int64_t>;

  static int digit(const std::string& digits, int place) {
    return place < std::ssize(digits) ? digits[place] - '0' : 0;
  }

  void add_digits(Node from, const State& state, int least) {
    const auto [place, at_low, at_high, remainder] = state;
    const int low = digit(low_, place);
    const int high = digit(high_, place);
    const bool may_end_in_zero = !trimmed_ || place < width_;
    if (!at_low && !at_high && multiple_ == 1) {
      if (!may_end_in_zero)
        grammar_.link(from, '0', '0', node({place + 1, false, false, 0}, /*may_end=*/false));
      return grammar_.link(from, may_end_in_zero ? '0' + least : '1', '9',
                           node({place + 1, false, false, 0}));
    }
    for (int d = std::max(least, at_low ? low : 0); d <= (at_high ? high : 9); ++d) {
      const int64_t rest = (remainder + d * weights_[place]) % multiple_;
      grammar_.link(
          from, '0' + d, '0' + d,
          node({place + 1, at_low && d == low, at_high && d == high, rest}, d > 0 || may_end_in_zero));
    }
  }

  Node node(const State& state, bool may_end = true) {
    const auto [found, added] = nodes_.try_emplace({state, may_end});
    if (!added) return found->second;
    const Node from = found->second = grammar_.add();
    const auto [place, at_low, at_high, remainder] = state;
    const bool is_whole = place >= width_ + (decimals_ > 0 ? 1 : 0);
    if (may_end && is_whole && remainder == 0 && (!at_low || place >= low_end_)) grammar_.link(from, kReturn);
    if (place == width_ + decimals_) return from;
    const Node digits = place == width_ ? grammar_.add() : from;
    if (place == width_) grammar_.link(from, '.', '.', digits);
    add_digits(digits, state, 0);
    return from;
  }

  Grammar& grammar_;
  int width_;
  int decimals_;
  int64_t multiple_;
  bool trimmed_;
  std::vector<int64_t> weights_;  // of each place, modulo the multiple
  std::string low_;
  std::string high_;
  int low_end_ = 0;  // only zeros follow in `low_`
  std::map<std::pair<State, bool>, Node> nodes_;
  Node start_ = kDead;
};

/// Numerals like 1.5e-7, for each exponent whose whole decade lies in the range.
Node scientific(Grammar& grammar, double low, double high) {
  const auto decade = [](int exponent) { return std::pow(10.0, exponent); };
  constexpr double kMargin = 1.000001;  // for rounding
  int least = -kLargestExponent;
  int most = kLargestExponent;
  while (least <= most && decade(least) < low * kMargin) ++least;
  while (least <= most && decade(most + 1) > high * kMargin) --most;
  const auto digits_of = [&](int first, int last) {
    if (first > last) return kDead;
    return grammar.maybe("0", Numerals(grammar, Decimal(first), Decimal(last), last < 10 ? 1 : 2, 0).start());
  };
  const Node exponent =
      grammar.one_of({"e", "E"}, grammar.choice({grammar.maybe("+", digits_of(std::max(least, 0), most)),
                                                 grammar.text("-", digits_of(std::max(-most, 1), -least))}));

  // Few enough digits that the mantissa stays well under ten.
  const bool is_open = high == std::numeric_limits<double>::max();
  Node digits = kDead;
  for (int i = 0; i < (is_open ? kFractionDigits : 4); ++i) {
    const Node from = grammar.add();
    grammar.link(from, '0', '9', grammar.choice({digits, exponent}));
    digits = from;
  }
  const Node start = grammar.add();
  grammar.link(start, '1', '9', grammar.choice({exponent, grammar.text(".", digits)}));
  return start;
}

Node magnitudes(Grammar& grammar, double low, double high, const NumberRange& steps, bool one_spelling) {
  low = std::max(low, 0.0);
  high = std::min(high, std::numeric_limits<double>::max());
  if (low > high) return kDead;
  const Decimal least(low);
  const Decimal most(high);
  const int longest = static_cast<int>(most.whole.size());
  const int width = std::min(longest, std::max(kIntegerDigits, static_cast<int>(least.whole.size()) + 1));
  const Node whole = Numerals(grammar, least, most, width, 0, steps).start();
  if (steps.multiple > 0 && steps.scale == 0) return whole;
  const int zeros = high > 0 && high < 1 ? static_cast<int>(most.fraction.find_first_not_of('0')) : 0;
  const int decimals = steps.multiple > 0 ? steps.scale : zeros + kFractionDigits;
  const bool trimmed = one_spelling || steps.multiple > 0;
  const Node fraction =
      Numerals(grammar, least, most, std::min(longest, kExactDigits), decimals, steps, trimmed).start();
  if (!trimmed) return grammar.choice({whole, fraction, scientific(grammar, low, high)});

  // Zeros may fill the places of the step, and of a price.
  Node filled = kReturn;
  for (int i = 1; i < std::max(steps.scale, 2); ++i)
    filled = grammar.choice({kReturn, grammar.padding("0", filled)});
  // A double would round a longer whole number, perhaps out of the range.
  const Node exact = Numerals(grammar, least, most, std::min(longest, kExactDigits), 0, steps).start();
  return grammar.choice(
      {whole, grammar.call(exact, grammar.padding(".0", filled)), grammar.call(fraction, filled)});
}

}  // namespace

bool NumberRange::add_step(double step) {
  int common = scale;
  while (common <= kLargestScale && !has_scale(step, common)) ++common;
  const double own = std::max(static_cast<double>(multiple) * power_of_ten(common - scale), 1.0);
  const double added = std::round(step * power_of_ten(common));
  if (common > kLargestScale || added < 1 || std::max(own, added) > power_of_ten(kExactDigits)) return false;
  const int64_t factor =
      static_cast<int64_t>(own) / std::gcd(static_cast<int64_t>(own), static_cast<int64_t>(added));
  if (static_cast<double>(factor) * added > power_of_ten(kExactDigits)) return false;
  int64_t both = factor * static_cast<int64_t>(added);
  for (; common > 0 && both % 10 == 0; --common) both /= 10;
  if (both > kLargestMultiple) return false;
  multiple = both;
  scale = common;
  return true;
}

bool NumberRange::holds(double number) const {
  if (number < low || number > high) return false;
  return multiple == 0 || (has_scale(number, scale) && std::fmod(std::round(number * power_of_ten(scale)),
                                                                 static_cast<double>(multiple)) == 0);
}

Node number_rule(Grammar& grammar, const NumberRange& range, bool one_spelling) {
  const Node positive = magnitudes(grammar, range.low, range.high, range, one_spelling);
  if (range.low >= 0) return positive;
  // Minus zero is zero.
  const double least = one_spelling && range.high >= 0 ? 1 / power_of_ten(kFractionDigits) : -range.high;
  return grammar.choice(
      {positive, grammar.text("-", magnitudes(grammar, least, -range.low, range, one_spelling))});
}

}  // namespace ingot::grammar
