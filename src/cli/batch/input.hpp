#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ingot::cli {

/// What one line asks of the server's routes.
struct BatchRequest {
  std::string custom_id;  // As JSON.
  std::string url;
  std::string body;
  std::string fault;  // Why the line is no request, if it is not.
};

/// What a result depends on besides its line.
struct BatchSettings {
  std::string model;
  std::string system;
  std::string fields = "{}";  // A JSON object: those of a plain prompt's request, but for its messages.
  bool has_schema = false;    // Among those.
};

/// The lines of a file that are not blank: all OpenAI's batch requests, or all plain prompts.
class BatchInput {
 public:
  enum class Format { automatic, requests, prompts };

  /// `file` is "-" for standard input.
  BatchInput(const std::string& file, Format format, BatchSettings settings);
  BatchInput(const BatchInput&) = delete;
  BatchInput& operator=(const BatchInput&) = delete;

  size_t size() const { return lines_.size(); }
  /// Whether the prompts' answers are held to --json-schema.
  bool has_schema() const { return settings_.has_schema; }
  bool has_prompts() const { return has_prompts_; }
  size_t line_number(size_t index) const { return lines_[index].number; }
  BatchRequest request(size_t index) const;

  /// A digest of the settings, and then one of the line and its number. A later run knows its results by it,
  /// so it must never change.
  std::string result_id(size_t index) const;
  /// Whether this id of a result was made with the same settings.
  bool shares_settings(std::string_view id) const { return id.starts_with(id_start_); }

 private:
  struct Line {
    size_t number;
    std::string_view text;
  };

  std::string prompt_body(std::string_view prompt) const;

  BatchSettings settings_;
  std::string id_start_;
  std::string text_;
  std::vector<Line> lines_;
  bool has_prompts_ = false;
};

/// Reads the requests in order, and fails those that repeat an earlier `custom_id`.
class BatchReader {
 public:
  /// The lines before `first` are read for their ids, so a run that resumes fails the same ones.
  BatchReader(const BatchInput& input, size_t first);

  /// Of the next request.
  size_t index() const { return index_; }
  BatchRequest next();

 private:
  const BatchInput& input_;
  size_t index_;
  std::unordered_map<std::string, size_t> first_lines_;  // By `custom_id`.
};

}  // namespace ingot::cli
