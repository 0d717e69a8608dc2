#include <optional>

#include "text/reply/call_markers.hpp"
#include "text/reply/call_reader.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

class NamedCallReader : public CallReader {
 public:
  NamedCallReader(const CallSite& site, std::string_view name) : CallReader(site), closer_(site.closer) {
    if (!name.empty()) begin(name);
  }

  void step(ReplyInput& input) override {
    if (!begun() && is_deepseek(site().syntax) && input.at(kDeepSeekCall)) return read_deepseek_name(input);
    if (!begun()) return read_name(input);
    if (!arguments_) return find_arguments(input);
    if (at_last_deepseek_markers(input)) return close();
    if (input.waiting()) return;
    std::string json;
    arguments_->step(input, json);
    write(json);
    if (!arguments_->done()) return;
    set_complete();
    end();
  }

  void close() override {
    std::string json = begun() && !arguments_ ? "{}" : "";
    if (arguments_) arguments_->close(json);
    write(json);
    end();
  }

  void cut() override {
    std::string json;
    if (arguments_) arguments_->cut(json);
    write(json);
  }

 private:
  void read_name(ReplyInput& input) {
    constexpr std::string_view prefix = "call:";
    const size_t first = input.at(prefix) ? prefix.size() : 0;
    const size_t last = input.until(kAfterToolName, first);
    size_t next = input.over(kSpaces, last);
    if (input.at("[CALL_ID]", next)) next = input.until("[{", next + 1);
    const bool goes_on = input.at("{", next) || input.at("[ARGS]", next) || input.at(site().closer, next);
    if (input.waiting()) return;
    const std::string_view name = input.view(first, last);
    if (!goes_on || (first == 0 && find_tool(name) == nullptr)) return end();
    if (begin(name)) input.skip(next);
  }

  /// Before V3.1, the word `function` stands where the name does now, and the name follows the separator.
  void read_deepseek_name(ReplyInput& input) {
    size_t first = input.over(kSpaces, kDeepSeekCall.size());
    size_t last = input.until(kAfterToolName, first);
    size_t next = input.over(kSpaces, last);
    if (input.at(kDeepSeekSeparator, next)) {
      next = input.over(kSpaces, next + kDeepSeekSeparator.size());
      const size_t end = input.until(kAfterToolName, next);
      if (input.view(first, last) == "function" && end > next) {
        first = next;
        last = end;
        next = input.over(kSpaces, end);
      }
    }
    const bool is_fenced = input.at("```", next);
    if (is_fenced) next += input.at("```json", next) ? 7 : 3;
    const bool goes_on = is_fenced || input.at("{", next) || input.at(kDeepSeekCallEnd, next);
    if (input.waiting()) return;
    if (!goes_on) return end();
    closer_ = is_fenced ? "```" : kDeepSeekCallEnd;
    if (begin(input.view(first, last))) input.skip(next);
  }

  /// They end a string that lacks its closing quote, which a reader of values would see only at one marker.
  bool at_last_deepseek_markers(ReplyInput& input) const {
    if (!is_deepseek(site().syntax)) return false;
    const size_t call_end = input.at("\n```") ? 4 : 0;
    const size_t block_end = call_end + kDeepSeekCallEnd.size();
    return input.at(kDeepSeekCallEnd, call_end) && input.at(site().closer, block_end) &&
           input.at_turn_end(block_end + site().closer.size());
  }

  void find_arguments(ReplyInput& input) {
    if (is_one_of(input.front(), kSpaces)) return input.skip(1);
    if (input.eat("[ARGS]") || input.waiting()) return;
    if (input.front() == '{') {
      arguments_.emplace(closer_, &schema());
      return;
    }
    set_complete();
    close();
  }

  std::string_view closer_;  // Of the arguments.
  std::optional<ValueReader> arguments_;
};

}  // namespace

std::unique_ptr<CallReader> make_named_call_reader(const CallSite& site, std::string_view name) {
  return std::make_unique<NamedCallReader>(site, name);
}

}  // namespace ingot
