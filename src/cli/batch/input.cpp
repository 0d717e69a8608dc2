#include "cli/batch/input.hpp"

#include <filesystem>
#include <utility>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/json_field.hpp"
#include "base/text_checks.hpp"
#include "cli/console.hpp"
#include "cli/values.hpp"
#include "server/digest.hpp"

namespace ingot::cli {
namespace {

constexpr std::string_view chat_url = "/v1/chat/completions";
constexpr std::string_view blanks = " \t";

/// The library's messages place a fault within the text that they were given, which here is one line.
std::string within_line(std::string message) {
  constexpr std::string_view first_line = "line 1, ";
  if (const size_t at = message.find(first_line); at != std::string::npos)
    message.erase(at, first_line.size());
  return message;
}

/// Sets the id first, so that a line with a fault keeps it.
void read_request_line(std::string_view text, BatchRequest& request) {
  Json root = read_json(text, "the request", {});
  if (!root.is_object()) fail(ErrorCode::invalid_argument, "the request must be a JSON object");
  const JsonField line =
      JsonField::tracked(std::move(root), [](const JsonField& field, JsonFault, std::string_view problem) {
        fail(ErrorCode::invalid_argument, "'{}' {}", field.name(), problem);
      });
  if (const JsonField id = line["custom_id"]) request.custom_id = id.json();
  if (const JsonField method = line["method"]) method.one_of({"POST"});
  if (const JsonField url = line["url"]) request.url = url.string();
  if (!request.url.starts_with("/v1/"))
    line["url"].refuse(fmt::format("must be a route such as {}", chat_url));
  line["body"]["stream"].allow_only("false");
  request.body = line["body"].json();
}

}  // namespace

BatchInput::BatchInput(const std::string& file, Format format, BatchSettings settings)
    : settings_(std::move(settings)), text_(file == "-" ? read_text_input() : read_text_file(file)) {
  // Other bytes that are not UTF-8 fail only their line.
  if (text_.find('\0') != std::string::npos && find_invalid_utf8(text_) == 0) checked_utf8(text_, file);
  size_t number = 0;
  for (std::string_view rest = text_; !rest.empty();) {
    const std::string_view line = take_line(rest);
    ++number;
    if (line.find_first_not_of(blanks) != std::string_view::npos) lines_.push_back({number, line});
  }
  if (lines_.empty()) fail(ErrorCode::invalid_argument, "{} is empty", file == "-" ? "standard input" : file);

  // The whole file is of one kind, or a broken request would be answered as a prompt.
  const std::string_view first = lines_[0].text;
  const bool looks_like_json =
      lower_case(std::filesystem::path(file).extension().string()).starts_with(".json") ||
      first[first.find_first_not_of(blanks)] == '{';
  has_prompts_ = format == Format::automatic ? !looks_like_json : format == Format::prompts;
  if (!has_prompts_ && first.starts_with('[') && lines_.back().text.ends_with(']'))
    fail(ErrorCode::invalid_argument, "{} is a JSON array, but a batch has one request on each line", file);
  const Json all = Json::array({settings_.model, has_prompts_, settings_.system, verbatim(settings_.fields)});
  id_start_ = "batch_req_" + server::sha256_hex(dump(all)).substr(0, 8);
}

std::string BatchInput::result_id(size_t index) const {
  const Line& line = lines_[index];
  return id_start_ + server::sha256_hex(fmt::format("{} {}", line.number, line.text)).substr(0, 24);
}

BatchRequest BatchInput::request(size_t index) const {
  const Line& line = lines_[index];
  BatchRequest request{.custom_id = quote(fmt::format("line-{}", line.number)), .url = std::string(chat_url)};
  try {
    if (has_prompts_) {
      request.body = prompt_body(checked_utf8(std::string(line.text), "the prompt"));
    } else {
      read_request_line(line.text, request);
    }
  } catch (const Error& error) {
    request.fault = within_line(error.what());
  }
  return request;
}

std::string BatchInput::prompt_body(std::string_view prompt) const {
  Json body = read_json(settings_.fields, "the options", {});
  Json& messages = body["messages"];
  if (!settings_.system.empty()) messages.push_back({{"role", "system"}, {"content", settings_.system}});
  messages.push_back({{"role", "user"}, {"content", prompt}});
  return dump(body);
}

BatchReader::BatchReader(const BatchInput& input, size_t first)
    : input_(input), index_(input.has_prompts() ? first : 0) {
  while (index_ < first) next();
}

BatchRequest BatchReader::next() {
  const size_t number = input_.line_number(index_);
  BatchRequest request = input_.request(index_++);
  if (input_.has_prompts()) return request;
  const auto [first, is_new] = first_lines_.try_emplace(request.custom_id, number);
  if (!is_new && request.fault.empty())
    request.fault = fmt::format("'custom_id' must be unique, but line {} has the same", first->second);
  return request;
}

}  // namespace ingot::cli
