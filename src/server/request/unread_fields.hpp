// What becomes of the fields of a request that its route did not read.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/http.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// Finds the name that a misspelt one was meant for. Case and punctuation do not count, so `maxTokens` is
/// `max_tokens`. Besides, a name of 4 letters may have one slip, and one of 9 two. A slip is a letter added,
/// lost, changed or swapped with the next.
class NearMisses {
 public:
  /// `name` must outlive this.
  void add(std::string_view name) { names_.emplace_back(name); }
  /// The nearest name, or empty if none is near.
  std::string_view find(std::string_view word) const;

 private:
  struct Spelling {
    explicit Spelling(std::string_view text);

    std::string_view whole;
    std::string letters;   // In lower case, without punctuation.
    uint32_t present = 0;  // A bit for each letter, to rule out most pairs at once.
  };

  std::vector<Spelling> names_;
};

constexpr std::string_view ignored_fields_header = "X-Ignored-Fields";

/// Clients gain fields with each release, and most of those mean nothing to a local model. Any thread may
/// call it.
class UnreadFields {
 public:
  /// Call once `body` has been read. Refuses a field that is known to change the result, and a near miss of a
  /// known one. Names the others in the headers that it returns, and in the log if they are new.
  HttpHeaders review(const JsonField& body);

 private:
  void log_once(const std::string& name);

  std::mutex mutex_;
  std::set<std::string> logged_;
};

}  // namespace ingot::server
