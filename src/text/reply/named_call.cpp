#include <optional>

#include "text/reply/call_reader.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {
namespace {

class NamedCallReader : public CallReader {
 public:
  NamedCallReader(const CallSite& site, std::string_view name) : CallReader(site) {
    if (!name.empty()) begin(name);
  }

  void step(ReplyInput& input) override {
    if (!begun()) return read_name(input);
    if (!arguments_) return find_arguments(input);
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

  void find_arguments(ReplyInput& input) {
    if (is_one_of(input.front(), kSpaces)) return input.skip(1);
    if (input.eat("[ARGS]") || input.waiting()) return;
    if (input.front() == '{') {
      arguments_.emplace(site().closer, &schema());
      return;
    }
    set_complete();
    close();
  }

  std::optional<ValueReader> arguments_;
};

}  // namespace

std::unique_ptr<CallReader> make_named_call_reader(const CallSite& site, std::string_view name) {
  return std::make_unique<NamedCallReader>(site, name);
}

}  // namespace ingot
