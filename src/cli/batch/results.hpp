#pragma once

#include <string>
#include <string_view>

#include "base/json_text.hpp"
#include "cli/batch/input.hpp"
#include "server/http/http.hpp"

namespace ingot::cli {

/// A line of OpenAI's batch output.
struct BatchResult {
  std::string line;
  std::string error;  // Empty if the request succeeded.
};

/// `response` is unused if the request has a fault.
BatchResult make_result(const BatchInput& input, size_t index, const BatchRequest& request,
                        const server::HttpResponse& response);

/// Where results go, one for each request and in their order. The file is all that a later run needs to go
/// on.
class BatchOutput {
 public:
  /// Locks the file, and counts the results that it has. Throws, and changes nothing, if it has anything
  /// else.
  /// "-" is standard output. `input` must outlive this.
  BatchOutput(std::string file, const BatchInput& input);

  size_t size() const { return size_; }
  size_t failures() const { return failures_; }
  const std::string& first_error() const { return first_error_; }

  void append(const BatchResult& result);
  /// Waits until all is on the disk.
  void sync() const;

 private:
  /// Removes a file that it has made, if nothing was written to it.
  struct OpenFile {
    OpenFile() = default;
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile();

    int descriptor = -1;
    std::string made;
  };

  void resume();
  void count_stored(const Json& result, size_t line_number);
  void count(const std::string& error);
  void write(std::string_view text) const;
  [[noreturn]] void refuse(std::string_view reason) const;
  [[noreturn]] void fail_to(std::string_view action) const;

  std::string path_;
  const BatchInput& input_;
  OpenFile file_;
  bool is_regular_ = false;
  size_t size_ = 0;
  size_t failures_ = 0;
  std::string first_error_;
};

}  // namespace ingot::cli
