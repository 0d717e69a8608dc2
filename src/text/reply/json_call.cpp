#include <optional>
#include <utility>

#include "text/chat/json.hpp"
#include "text/reply/call_reader.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

/// The members may come in any order. Arguments stream if the name came first, as it nearly always does.
class JsonCallReader : public CallReader {
 public:
  using CallReader::CallReader;

  void step(ReplyInput& input) override {
    if (value_) return read_value(input);
    if (key_.empty()) return read_key(input);
    if (is_one_of(input.front(), kSpaces)) return input.skip(1);
    begin_value(input);
  }

  void close() override {
    if (value_) {
      value_->close(json_);
      end_value();
    }
    if (ended()) return;
    if (begun() && !streamed_) write_whole(whole_ ? *whole_ : '{' + std::exchange(others_, {}) + '}');
    keep(others_);
    end();
  }

  void cut() override {
    if (streaming_) value_->cut(json_);
    if (streaming_) write(json_);
    if (!streamed_) write(whole_.value_or(""));
  }

 private:
  bool announced() const { return site().proof == CallSite::Proof::marker; }
  bool key_is_name() const { return name_.empty() && (key_ == "name" || key_ == "function"); }
  bool key_is_arguments() const {
    return !streamed_ && !whole_ && (key_ == "arguments" || key_ == "parameters" || key_ == "args");
  }

  void read_key(ReplyInput& input) {
    const char byte = input.front();
    if (is_one_of(byte, kSpaces) || byte == ',') return input.skip(1);
    if (byte == '{' && !has_member_) {
      ++depth_;
      return input.skip(1);
    }
    if (byte == '}') {
      input.skip(1);
      if (--depth_ > 0) return;
      set_complete();
      return close();
    }
    const size_t first = is_one_of(byte, "\"'") ? 1 : 0;
    const size_t last = input.until("\"': \t\r\n{}<`", first);
    const size_t colon = input.over(kSpaces, last + first);
    const bool is_key = last > first && input.at(":", colon);
    if (input.waiting()) return;
    if (!is_key) return close();
    key_ = input.view(first, last);
    has_member_ = true;
    input.skip(colon + 1);
  }

  void begin_value(ReplyInput& input) {
    const bool is_object = input.front() == '{';
    if (key_ == "function" && is_object && name_.empty()) {  // As OpenAI's API nests it.
      key_.clear();
      has_member_ = false;
      return;
    }
    const bool is_envelope = key_is_name() || key_is_arguments() || key_ == "type" || key_ == "id";
    if (!is_envelope && !announced() && !begun()) return end();
    streaming_ = key_is_arguments() && is_object && !name_.empty();
    if (streaming_ && !begun() && !begin(name_)) return;
    streamed_ = streamed_ || streaming_;
    value_.emplace(site().closer, streaming_ ? &schema() : nullptr);
  }

  void read_value(ReplyInput& input) {
    value_->step(input, json_);
    if (streaming_) write(std::exchange(json_, {}));
    if (!value_->done()) return;
    if (streaming_) set_complete();
    end_value();
  }

  void end_value() {
    if (std::exchange(streaming_, false)) {
      write(json_);
    } else if (key_is_name()) {
      const jinja::Value name = try_json_value(json_);
      if (name.is_text()) name_ = name.text().view();
      if (name_.empty() || (!announced() && find_tool(name_) == nullptr)) end();
    } else if (key_is_arguments()) {
      whole_ = json_;
    } else if (key_ != "type" && key_ != "id") {
      others_ += (others_.empty() ? "" : ", ") + json_string(key_) + ": " + json_;
    }
    // Without a marker, a name alone may be any JSON.
    if (!ended() && !begun() && !name_.empty() && (announced() || whole_)) begin(name_);
    value_.reset();
    key_.clear();
    json_.clear();
  }

  int depth_ = 0;
  bool has_member_ = false;
  std::string key_;  // Of the member being read.
  std::optional<ValueReader> value_;
  std::string json_;  // What `value_` has written.
  bool streaming_ = false;
  bool streamed_ = false;
  std::string name_;
  std::optional<std::string> whole_;  // Arguments that could not stream.
  std::string others_;                // Members beside the name: the arguments, if the call has no others.
};

}  // namespace

std::unique_ptr<CallReader> make_json_call_reader(const CallSite& site) {
  return std::make_unique<JsonCallReader>(site);
}

}  // namespace ingot
