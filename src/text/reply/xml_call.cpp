#include <optional>
#include <set>
#include <utility>

#include "text/reply/call_markers.hpp"
#include "text/reply/call_reader.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kParameter = "<parameter=";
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

std::optional<Tag> find_qwen_key(ReplyInput& input, size_t offset) {
  return find_tag(input, kParameter, offset);
}

/// With the tag that opens its value. The model may leave out one of the two tags between them.
std::optional<Tag> find_glm_key(ReplyInput& input, size_t offset) {
  if (!input.at(kGlmKey, offset)) return std::nullopt;
  const size_t first = input.over(kSpaces, offset + kGlmKey.size());
  const size_t last = input.until("<\n", first);
  size_t end = input.over(kSpaces, last);
  const bool is_closed = input.at(kGlmKeyEnd, end);
  if (is_closed) end = input.over(kSpaces, end + kGlmKeyEnd.size());
  const bool opens_value = input.at(kGlmValue, end);
  if (!is_closed && !opens_value) return std::nullopt;
  const std::string_view name = input.view(first, last);
  return Tag{name.substr(0, name.find_last_not_of(kSpaces) + 1), end + (opens_value ? kGlmValue.size() : 0)};
}

/// The tags around the arguments of a call.
struct TagSet {
  std::string_view function;  // Empty if the name stands bare.
  std::string_view function_end;
  std::string_view key;
  std::optional<Tag> (*find_key)(ReplyInput& input, size_t offset);
  std::string_view value_end;
  std::string_view padding;  // On each side of a value, and no part of it.
};

constexpr TagSet kQwenTags{kFunction, "</function>", kParameter, find_qwen_key, "</parameter>", "\n"};
constexpr TagSet kGlmTags{{}, {}, kGlmKey, find_glm_key, kGlmValueEnd, {}};

class XmlCallReader : public CallReader {
 public:
  XmlCallReader(const CallSite& site, const TagSet& tags) : CallReader(site), tags_(tags) {}

  void step(ReplyInput& input) override {
    switch (state_) {
      case State::name:
        return read_name(input);
      case State::between:
        return read_between(input);
      case State::value_start:
        input.eat(tags_.padding);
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

  /// A bare word is a name if a key or the call's end follows it. An offered tool's needs less.
  std::optional<Tag> find_bare_name(ReplyInput& input) const {
    const size_t last = input.until(kAfterToolName);
    const size_t next = input.over(kSpaces, last);
    const std::string_view name = input.view(0, last);
    const bool is_name = input.at(tags_.key, next) || input.at(site().closer, next) ||
                         (find_tool(name) != nullptr && (input.at("{", next) || input.at_turn_end(next)));
    return is_name ? std::optional(Tag{name, next}) : std::nullopt;
  }

  void read_name(ReplyInput& input) {
    const std::optional<Tag> tag =
        tags_.function.empty() ? find_bare_name(input) : find_tag(input, tags_.function);
    if (input.waiting()) return;
    if (!tag) return end();
    if (!begin(tag->name)) return;
    input.skip(tag->end);
    state_ = State::between;
  }

  void read_between(ReplyInput& input) {
    if (is_one_of(input.front(), kSpaces)) return input.skip(1);
    if (input.eat(tags_.value_end)) return;
    if (input.eat(tags_.function_end) || input.at(site().closer) || input.at(tags_.function)) {
      set_complete();
      return close();
    }
    const std::optional<Tag> tag = is_json_ ? std::nullopt : tags_.find_key(input, 0);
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
      value_.emplace(tags_.function_end.empty() ? site().closer : tags_.function_end, &schema());
      state_ = State::json_value;
    } else {
      keep(std::string(1, input.take()));
    }
  }

  /// Tags are not escaped in a value, so one ends it only if the rest of a call follows.
  bool value_ends(ReplyInput& input) const {
    const auto after = [&](std::string_view marker, size_t offset) {
      return input.over(kSpaces, offset + marker.size());
    };
    const auto call_ends = [&](size_t offset) {
      return input.at(site().closer, offset) || input.at_turn_end(offset);
    };
    const size_t tag = input.at(tags_.padding) ? tags_.padding.size() : 0;
    if (input.at(tags_.value_end, tag)) {
      const size_t next = after(tags_.value_end, tag);
      return input.at(tags_.key, next) || input.at(tags_.function_end, next) || call_ends(next);
    }
    // The model may have left out the closing tag, which a grammar would not have let it do.
    if (strict()) return false;
    const size_t line = input.at("\n") ? 1 : 0;
    if (input.at(tags_.function_end, line)) return call_ends(after(tags_.function_end, line));
    if (input.at(site().closer, line)) {
      const size_t next = after(site().closer, line);
      return input.at_turn_end(next) || (tags_.function_end.empty() && input.at("<tool_call>", next));
    }
    const std::optional<Tag> next = line < tags_.padding.size() ? std::nullopt : tags_.find_key(input, line);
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
      value_.emplace(tags_.value_end, nullptr, /*outer=*/1);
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

  const TagSet& tags_;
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
  return std::make_unique<XmlCallReader>(site, kQwenTags);
}

std::unique_ptr<CallReader> make_glm_call_reader(const CallSite& site) {
  return std::make_unique<XmlCallReader>(site, kGlmTags);
}

}  // namespace ingot
