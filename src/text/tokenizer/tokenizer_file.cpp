#include "text/tokenizer/tokenizer_file.hpp"

#include <nlohmann/json.hpp>

#include "base/fail.hpp"

namespace ingot::tokenizing {
namespace {

using Json = nlohmann::json;

constexpr size_t max_depth = 32;
constexpr uint64_t max_id = 1 << 23;  // Tables are indexed by id.

/// Takes the parser's events: those within the two tables go to `BpeTables`, and the rest build a document.
class Reader {
 public:
  Reader(Json& document, BpeTables& tables, size_t file_bytes)
      : document_(document), tables_(tables), file_bytes_(file_bytes) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return add(nullptr); }

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::vocabulary || value >= max_id) return add(value);
    tables_.ids.push_back(static_cast<Token>(value));
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::merge_pair) {
      tables_.merges.push_back(value);
    } else if (place_ == Place::merges) {
      add_joined_merge(value);
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& name) {
    if (place_ == Place::vocabulary) {
      tables_.spellings.push_back(name);
    } else {
      key_ = name;
      if (open_.size() == 1) in_model_ = name == "model";
    }
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Json::value_t::object, "vocab", Place::vocabulary); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (place_ != Place::merges) return open(Json::value_t::array, "merges", Place::merges);
    place_ = Place::merge_pair;
    return true;
  }

  bool end_array() {
    if (place_ != Place::merge_pair) return close();
    if (tables_.merges.size() != 2 * (merge_count_ + 1)) refuse_merge();
    ++merge_count_;
    place_ = Place::merges;
    return true;
  }

  bool parse_error(size_t offset, const std::string& /*token*/, const Json::exception& /*error*/) const {
    if (offset > file_bytes_)
      fail(ErrorCode::bad_checkpoint, "the file is truncated: its JSON is unfinished after {} bytes",
           file_bytes_);
    fail(ErrorCode::bad_checkpoint, "invalid JSON at byte {} of {}", offset, file_bytes_);
  }

 private:
  enum class Place { document, vocabulary, merges, merge_pair };

  [[noreturn]] void refuse_merge() const {
    fail(ErrorCode::bad_checkpoint, "merge {} is not a pair of tokens", merge_count_ + 1);
  }

  /// The older spelling of a merge: "left right".
  void add_joined_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;
    const size_t space = merge.find(' ');
    if (space == std::string_view::npos || space != merge.rfind(' ')) refuse_merge();
    tables_.merges.push_back(merge.substr(0, space));
    tables_.merges.push_back(merge.substr(space + 1));
    ++merge_count_;
  }

  Json& insert(Json value) {
    if (place_ == Place::vocabulary) {
      fail(ErrorCode::bad_checkpoint, "the id of token '{}' is not a whole number from 0 to {}",
           tables_.spellings[tables_.spellings.size() - 1], max_id - 1);
    }
    if (place_ != Place::document) refuse_merge();
    if (open_.empty()) return document_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json::value_t type, std::string_view table_key, Place table) {
    if (open_.size() == max_depth)
      fail(ErrorCode::bad_checkpoint, "the JSON nests more than {} deep", max_depth);
    open_.push_back(&insert(type));
    if (in_model_ && open_.size() == 3 && key_ == table_key) place_ = table;
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::document;
    return true;
  }

  Json& document_;
  BpeTables& tables_;
  size_t file_bytes_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Place place_ = Place::document;
  size_t merge_count_ = 0;
};

}  // namespace

Json parse_tokenizer_file(std::string_view text, BpeTables& tables) {
  if (text.size() > INT32_MAX) fail(ErrorCode::bad_checkpoint, "the file is larger than 2 GiB");
  Json document;
  Reader reader(document, tables, text.size());
  Json::sax_parse(text.data(), text.data() + text.size(), &reader);
  return document;
}

}  // namespace ingot::tokenizing
