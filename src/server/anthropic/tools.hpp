#pragma once

#include <map>
#include <string>
#include <vector>

#include "ingot/tool.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// The tools of a request to the Messages API, which its system messages may add to and take from.
class ToolSet {
 public:
  explicit ToolSet(const JsonField& tools);

  /// These take the `tool` of a `tool_addition` or `tool_removal` block.
  void add(const JsonField& tool);
  void remove(const JsonField& tool);
  std::vector<Tool> offered() &&;

 private:
  struct Entry {
    Tool tool;
    bool is_offered = true;
  };

  Entry& find(const JsonField& reference);

  std::vector<Entry> entries_;
  std::map<std::string, size_t> places_;  // In `entries_`, by name.
};

}  // namespace ingot::server
