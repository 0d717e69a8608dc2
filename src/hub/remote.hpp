#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "hub/http.hpp"
#include "hub/model_id.hpp"

namespace ingot {

struct RemoteFile {
  std::string name;
  std::string etag;  // SHA-256 of the contents, or for a small file its SHA-1 as a Git blob
  int64_t bytes = 0;
};

/// One commit of a model on the hub.
class Remote {
 public:
  using Receiver = std::function<void(int64_t offset, std::string_view bytes)>;

  /// Asks the hub which commit `id` means, and which files that holds.
  Remote(ModelId id, const HubOptions& options, const Monitor& monitor);

  const ModelId& id() const { return id_; }
  const std::string& commit() const { return commit_; }
  /// As the hub spells them: not yet safe to use in a path.
  const std::set<std::string>& names() const { return names_; }

  RemoteFile describe(const std::string& name);
  /// One attempt to read a file from `offset` on. A server that has no ranges starts at 0 instead.
  void read(const RemoteFile& file, int64_t offset, const Receiver& receive);
  /// So many `bytes` of a file, with retries. From a server that has no ranges it takes no more than it must,
  /// and throws `ErrorCode::unsupported` if they lie far into the file.
  std::string read_part(const RemoteFile& file, int64_t offset, int64_t bytes);

 private:
  void read_listing(const std::string& text);
  /// Where in `file` the body of `response` starts, which is at `offset` or before.
  int64_t start_of(const HttpResponse& response, const RemoteFile& file, int64_t offset) const;
  std::string path_of(const std::string& name) const;
  /// Turns a refusal into advice. `name` is the file asked for, if any.
  void check(const HttpResponse& response, const std::string& name) const;

  ModelId id_;
  Monitor monitor_;
  HttpClient http_;
  std::string commit_;
  std::set<std::string> names_;
};

}  // namespace ingot
