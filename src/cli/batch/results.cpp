#include "cli/batch/results.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "cli/console.hpp"
#include "server/json_line.hpp"

namespace ingot::cli {
namespace {

/// Null if it is not JSON. A result may nest a little deeper than its request.
Json parse_or_null(std::string_view text) {
  try {
    return read_json(text, "", {.depth = 2 * max_json_depth});
  } catch (const Error&) {
    return nullptr;
  }
}

/// The text of a member of `object.error`, or empty.
std::string error_member(const Json& object, std::string_view key) {
  const Json* error = find_member(object, "error");
  const Json* member = error == nullptr ? nullptr : find_member(*error, key);
  return member != nullptr && member->is_string() ? member->get<std::string>() : "";
}

}  // namespace

BatchResult make_result(const BatchInput& input, size_t index, const BatchRequest& request,
                        const server::HttpResponse& response) {
  const std::string id = input.result_id(index);
  Json line = {
      {"id", id}, {"custom_id", verbatim(request.custom_id)}, {"response", nullptr}, {"error", nullptr}};
  BatchResult result;
  const auto set_error = [&](const std::string& code, const std::string& message) {
    result.error = fmt::format("line {}: {}", input.line_number(index), message);
    line["error"] = {{"code", code.empty() ? "request_failed" : code}, {"message", result.error}};
  };
  if (request.fault.empty()) {
    line["response"] = {
        {"status_code", response.status}, {"request_id", id}, {"body", verbatim(response.body)}};
    if (response.status != 200) {
      set_error(error_member(parse_or_null(response.body), "code"), response.reason);
    } else if (input.has_schema() &&
               parse_or_null(response.body)["choices"][0]["finish_reason"] == "length") {
      set_error("incomplete_json", "the answer was cut short, so its JSON is incomplete");
    }
  } else {
    set_error("invalid_request", request.fault);
  }
  result.line = server::json_line(line);
  return result;
}

BatchOutput::OpenFile::~OpenFile() {
  if (descriptor < 0) return;
  if (!made.empty() && lseek(descriptor, 0, SEEK_END) == 0) unlink(made.c_str());
  close(descriptor);
}

BatchOutput::BatchOutput(std::string file, const BatchInput& input) : path_(std::move(file)), input_(input) {
  if (path_ == "-") return;
  struct stat status {};
  const bool is_new = lstat(path_.c_str(), &status) != 0;
  file_.descriptor = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file_.descriptor < 0 || fstat(file_.descriptor, &status) != 0) fail_to("write");
  is_regular_ = S_ISREG(status.st_mode);
  if (!is_regular_) return;
  // Some network file systems have no locks.
  if (flock(file_.descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(ErrorCode::io, "another run is writing to {}", path_);
  if (is_new) file_.made = path_;
  resume();
}

void BatchOutput::resume() {
  std::ifstream stream(path_, std::ios::binary);
  off_t whole_bytes = 0;
  size_t number = 0;
  for (std::string line; std::getline(stream, line); whole_bytes += std::ssize(line) + 1) {
    const Json result = parse_or_null(line);
    if (stream.eof() && result.is_null() && size_ < input_.size()) {
      const std::string start = fmt::format(R"({{"id":"{}")", input_.result_id(size_));
      if (line.starts_with(start) || start.starts_with(line)) {  // The run was killed as it wrote this.
        if (ftruncate(file_.descriptor, whole_bytes) != 0) fail_to("write");
        return;
      }
    }
    ++number;
    if (line.empty() || line == "\r") continue;
    count_stored(result, number);
    if (stream.eof()) return write("\n");
  }
  if (!stream.eof()) fail_to("read");
}

void BatchOutput::count_stored(const Json& result, size_t line_number) {
  const Json* member = find_member(result, "id");
  const std::string id = member != nullptr && member->is_string() ? member->get<std::string>() : "";
  if (!id.starts_with("batch_req_")) refuse(fmt::format("its line {} is not a result", line_number));
  if (!input_.shares_settings(id))
    refuse("it has the results of another MODEL, or of other options or adapters");
  if (size_ == input_.size() || id != input_.result_id(size_))
    refuse(fmt::format("its line {} is the result of another input", line_number));
  count(error_member(result, "message"));
}

void BatchOutput::count(const std::string& error) {
  ++size_;
  if (!error.empty() && failures_++ == 0) first_error_ = error;
}

void BatchOutput::append(const BatchResult& result) {
  write(result.line);
  count(result.error);
}

void BatchOutput::write(std::string_view text) const {
  if (file_.descriptor < 0) return write_output(text);
  if (!write_all(file_.descriptor, text)) fail_to("write");
}

void BatchOutput::sync() const {
  if (is_regular_ && fsync(file_.descriptor) != 0) fail_to("write");
}

void BatchOutput::refuse(std::string_view reason) const {
  fail(ErrorCode::invalid_argument,
       "cannot go on with {}: {}. Name another --output, or remove that file to start again", path_, reason);
}

void BatchOutput::fail_to(std::string_view action) const {
  fail(ErrorCode::io, "cannot {} {}: {}", action, path_, std::generic_category().message(errno));
}

}  // namespace ingot::cli
