#include <optional>
#include <utility>

#include "text/reply/call_reader.hpp"
#include "text/reply/keyword.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

class PythonCallReader : public CallReader {
 public:
  using CallReader::CallReader;

  void step(ReplyInput& input) override {
    if (!begun()) return read_name(input);
    if (value_) return read_value(input);
    if (in_stray_) return read_stray(input);
    read_between(input);
  }

  void close() override {
    if (value_) end_value();
    if (begun()) write(has_argument_ ? "}" : "{}");
    end();
  }

  void cut() override {
    std::string json;
    if (value_) value_->cut(json);
    write(json);
  }

 private:
  void read_name(ReplyInput& input) {
    const size_t last = input.until(kAfterToolName);
    const bool opens = input.at("(", last);
    if (input.waiting()) return;
    if (!opens) return end();
    if (begin(input.view(0, last))) input.skip(last + 1);
  }

  void read_between(ReplyInput& input) {
    if (is_one_of(input.front(), kSpaces) || input.front() == ',') return input.skip(1);
    if (input.eat(")")) {
      set_complete();
      return close();
    }
    if (input.at("]") || input.at(site().closer)) return close();
    const std::optional<Keyword> keyword = find_keyword(input);
    if (input.waiting()) return;
    if (!keyword) {
      if (std::exchange(has_stray_, true)) keep(", ");
      in_stray_ = true;
      return;
    }
    write((std::exchange(has_argument_, true) ? ", " : "{") + json_string(keyword->name) + ": ");
    value_ =
        ValueReader::of_keyword(site().after_marker ? site().closer : "", schema().types_of(keyword->name));
    has_value_ = false;
    input.skip(keyword->end);
  }

  /// An argument without a keyword has no place in JSON. It is kept, up to a keyword or the call's end.
  void read_stray(ReplyInput& input) {
    const bool ends = input.at(site().closer) || (input.at(")") && stray_depth_ == 0) ||
                      (input.at(",") && find_keyword(input, input.over(kSpaces, 1)));
    if (input.waiting()) return;
    in_stray_ = !ends;
    if (ends) return;
    const char byte = input.take();
    stray_depth_ += (byte == '(' ? 1 : 0) - (byte == ')' ? 1 : 0);
    keep({&byte, 1});
  }

  void read_value(ReplyInput& input) {
    std::string json;
    value_->step(input, json);
    write_value(json);
    if (value_->done()) end_value();
  }

  void write_value(std::string_view json) {
    has_value_ = has_value_ || !json.empty();
    write(json);
  }

  void end_value() {
    std::string json;
    value_->close(json);
    write_value(json);
    if (!has_value_) write("null");
    value_.reset();
  }

  std::optional<ValueReader> value_;
  bool has_argument_ = false;
  bool has_value_ = false;  // The last keyword has.
  bool has_stray_ = false;
  bool in_stray_ = false;
  int stray_depth_ = 0;  // Of its parentheses.
};

}  // namespace

std::unique_ptr<CallReader> make_python_call_reader(const CallSite& site) {
  return std::make_unique<PythonCallReader>(site);
}

}  // namespace ingot
