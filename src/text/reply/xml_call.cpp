#include <optional>
#include <set>
#include <utility>

#include "text/reply/call_reader.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
/// Bare text that is longer is no number, and none of JSON's words.
constexpr size_t kLongestLiteral = 400;

struct Tag {
  std::string_view name;
  size_t end = 0;
};

/// The tag at `offset` that starts with `opening`.
std::optional<Tag> find_tag(ReplyInput& input, std::string_view opening, size_t offset = 0) {
  if (!input.at(opening, offset)) return std::nullopt;
  const size_t last = input.until(">\n", offset + opening.size());
  if (!input.at_one_of(">\n", last)) return std::nullopt;
  Tag tag{input.view(offset + opening.size(), last), last + (input.at(">", last) ? 1 : 0)};
  if (tag.name.size() > 1 && is_one_of(tag.name[0], "\"'") && tag.name[0] == tag.name.back()) {
    tag.name = tag.name.substr(1, tag.name.size() - 2);
  }
  return tag;
}

class XmlCallReader : public CallReader {
 public:
  using CallReader::CallReader;

  void step(ReplyInput& input) override {
    switch (state_) {
      case State::name:
        return read_name(input);
      case State::between:
        return read_between(input);
      case State::value_start:
        input.eat("\n");
        state_ = State::held_value;
        return;
      case State::held_value:
      case State::string_value:
        return read_text(input);
      case State::json_value:
        return read_json(input);
    }
  }

  void close() override {
    end_value();
    if (begun() && !is_json_) write(seen_.empty() ? "{}" : "}");
    end();
  }

  void cut() override {
    std::string json = (!held_.empty() && types_.allows(JsonTypes::string) ? "\"" : "") + escape_json(held_);
    if (state_ == State::json_value) value_->cut(json);
    write(json);
  }

 private:
  enum class State {
    name,
    between,
    value_start,
    held_value,  // Its type is not known yet.
    string_value,
    json_value,
  };

  void read_name(ReplyInput& input) {
    const std::optional<Tag> tag = find_tag(input, kFunction);
    if (input.waiting()) return;
    if (!tag) return end();
    if (!begin(tag->name)) return;
    input.skip(tag->end);
    state_ = State::between;
  }

  void read_between(ReplyInput& input) {
    if (is_one_of(input.front(), kSpaces)) return input.skip(1);
    if (input.eat(kParameterEnd)) return;
    if (input.eat(kFunctionEnd) || input.at(site().closer) || input.at(kFunction)) {
      set_complete();
      return close();
    }
    const std::optional<Tag> tag = is_json_ ? std::nullopt : find_tag(input, kParameter);
    if (input.waiting()) return;
    if (tag) {
      write((seen_.empty() ? "{\"" : ", \"") + escape_json(tag->name) + "\": ");
      seen_.emplace(tag->name);
      types_ = schema().types_of(tag->name);
      input.skip(tag->end);
      state_ = State::value_start;
    } else if (input.front() == '{' && seen_.empty() &&
               !is_json_) {  // Llama's `<function=f>{...}</function>`.
      is_json_ = true;
      value_.emplace(kFunctionEnd, &schema());
      state_ = State::json_value;
    } else {
      keep(std::string(1, input.take()));
    }
  }

  /// Tags are not escaped in a value, so one ends it only if the rest of a call follows.
  bool value_ends(ReplyInput& input) const {
    const auto call_ends = [&](size_t offset) {
      return input.at(site().closer, offset) || input.at_turn_end(offset);
    };
    const size_t tag = input.at("\n") ? 1 : 0;
    if (input.at(kParameterEnd, tag)) {
      const size_t next = input.over(kSpaces, tag + kParameterEnd.size());
      return input.at(kParameter, next) || input.at(kFunctionEnd, next) || call_ends(next);
    }
    // The model may have left out the closing tag, which a grammar would not have let it do.
    if (strict()) return false;
    if (input.at(kFunctionEnd, tag)) return call_ends(input.over(kSpaces, tag + kFunctionEnd.size()));
    if (input.at(site().closer, tag))
      return input.at_turn_end(input.over(kSpaces, tag + site().closer.size()));
    const std::optional<Tag> next = tag == 0 ? std::nullopt : find_tag(input, kParameter, tag);
    return next && schema().declares(next->name) && !seen_.contains(next->name);
  }

  void read_text(ReplyInput& input) {
    if (value_ends(input)) return end_value();
    if (input.waiting()) return;
    const char byte = input.front();
    if (state_ == State::string_value) {
      std::string json;
      append_escaped(json, input.take());
      return write(json);
    }
    if (lead_ == 0 && !is_one_of(byte, kSpaces)) lead_ = byte;
    const bool is_container = lead_ == '{' || lead_ == '[';
    const bool may_be_container =
        is_container && types_.allows(lead_ == '{' ? JsonTypes::object : JsonTypes::array);
    if (is_container && !types_.allows(JsonTypes::string)) {
      held_.clear();
      value_.emplace(kParameterEnd, nullptr, /*outer=*/1);
      state_ = State::json_value;
    } else if (types_.bits == JsonTypes::string || (held_.size() > kLongestLiteral && !may_be_container)) {
      write('"' + escape_json(std::exchange(held_, {})));
      state_ = State::string_value;
    } else {
      held_ += input.take();
    }
  }

  void read_json(ReplyInput& input) {
    std::string json;
    value_->step(input, json);
    write(json);
    if (value_->done()) end_value();
  }

  void end_value() {
    std::string json;
    if (state_ == State::value_start || state_ == State::held_value) json = typed_json(held_, types_);
    if (state_ == State::string_value) json = '"';
    if (state_ == State::json_value) value_->close(json);
    write(json);
    held_.clear();
    lead_ = 0;
    state_ = State::between;
  }

  State state_ = State::name;
  std::set<std::string, std::less<>> seen_;  // The parameters so far.
  bool is_json_ = false;                     // All the arguments are one object.
  JsonTypes types_;
  std::string held_;
  char lead_ = 0;  // The value's first byte after white space.
  std::optional<ValueReader> value_;
};

}  // namespace

std::unique_ptr<CallReader> make_xml_call_reader(const CallSite& site) {
  return std::make_unique<XmlCallReader>(site);
}

}  // namespace ingot
