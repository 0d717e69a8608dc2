#include "hub/remote.hpp"

#include <algorithm>
#include <charconv>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json_field.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

constexpr size_t kMaxListingBytes = size_t{64} << 20;
constexpr int64_t kMaxFileBytes = int64_t{1} << 44;  // keeps sums of sizes far from overflow
constexpr int64_t kMaxSkippedBytes = 1 << 20;        // to reach a part, from a server that has no ranges

/// Ends a transfer that goes on past what was asked for.
struct HaveEnough {};

/// The number that `text` starts with, or -1.
int64_t leading_number(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

/// Where in the file the body starts, or -1.
int64_t body_offset(const HttpResponse& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");
  return range.starts_with("bytes ") ? leading_number(range.substr(6)) : -1;
}

}  // namespace

Remote::Remote(ModelId id, const HubOptions& options, const Monitor& monitor)
    : id_(std::move(id)), monitor_(monitor), http_(options, monitor.cancel) {
  std::string text;
  HttpRequest request{fmt::format("/api/models/{}/revision/{}", id_.repo, percent_encode(id_.revision))};
  request.on_body = [&](const HttpResponse&, std::string_view bytes) {
    text += bytes;
    if (text.size() > kMaxListingBytes) {
      fail(ErrorCode::network, "{} sent a file list of over {}", http_.origin(),
           format_bytes(kMaxListingBytes));
    }
  };
  retry(monitor_, [&] {
    text.clear();
    check(http_.send(request), "");
  });
  read_listing(text);
}

void Remote::read_listing(const std::string& text) {
  try {
    const JsonField listing = JsonField::parse(text, "");
    commit_ = listing.text("sha").value_or("");
    const JsonField files = listing["siblings"];
    for (size_t i = 0; i < files.size(); ++i) names_.insert(files.item(i)["rfilename"].string());
  } catch (const Error&) {
    commit_.clear();
  }
  if (!is_sha1(commit_)) {
    fail(ErrorCode::network, "{} did not answer with a commit and its files, but with \"{}\"", http_.origin(),
         printable(text));
  }
}

RemoteFile Remote::describe(const std::string& name) {
  // The hub describes a large file in its redirect. The store that it leads to has other etags.
  HttpResponse seen;
  HttpRequest request{path_of(name)};
  request.on_redirect = [&](const HttpResponse& response) {
    seen.headers.insert(response.headers.begin(), response.headers.end());
    return seen.header("x-linked-etag").empty() || seen.header("x-linked-size").empty();
  };
  HttpResponse last;
  retry(monitor_, [&] {
    last = http_.send(request);
    if (last.status / 100 != 3) check(last, name);
  });
  seen.headers.insert(last.headers.begin(), last.headers.end());
  const auto linked_or = [&](const std::string& linked, const std::string& plain) {
    return seen.headers.contains(linked) ? seen.header(linked) : last.header(plain);
  };
  RemoteFile file{name, bare_etag(linked_or("x-linked-etag", "etag")),
                  leading_number(linked_or("x-linked-size", "content-length"))};
  if (!(is_sha1(file.etag) || is_sha256(file.etag)) || file.bytes < 0 || file.bytes > kMaxFileBytes) {
    fail(ErrorCode::network, "{} gave no usable checksum and size for {}", http_.origin(), printable(name));
  }
  return file;
}

void Remote::read(const RemoteFile& file, int64_t offset, const Receiver& receive) {
  int64_t position = -1;
  HttpRequest request{path_of(file.name), offset};
  request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
    if (position < 0) position = start_of(response, file, offset);
    if (position + std::ssize(bytes) > file.bytes) {
      fail(ErrorCode::network, "{} sent more than the {} bytes of {}", http_.origin(), file.bytes,
           printable(file.name));
    }
    receive(position, bytes);
    position += std::ssize(bytes);
  };
  check(http_.send(request), file.name);
  if (position < file.bytes) {
    throw TransientError(fmt::format("{} did not send all of {}", http_.origin(), printable(file.name)));
  }
}

std::string Remote::read_part(const RemoteFile& file, int64_t offset, int64_t bytes) {
  std::string part;
  int64_t position = -1;
  HttpRequest request{path_of(file.name), offset, bytes};
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    if (position < 0) position = start_of(response, file, offset);
    if (offset - position > std::max(kMaxSkippedBytes, bytes))
      fail(ErrorCode::unsupported, "{} serves no ranges of {}", http_.origin(), printable(file.name));
    const int64_t skipped = std::clamp<int64_t>(offset - position, 0, std::ssize(piece));
    part += piece.substr(skipped, bytes - part.size());
    position += std::ssize(piece);
    if (position > offset + bytes) throw HaveEnough();
  };
  retry(monitor_, [&] {
    part.clear();
    position = -1;
    try {
      check(http_.send(request), file.name);
    } catch (const HaveEnough&) {
      return;
    }
    if (std::ssize(part) < bytes)
      throw TransientError(fmt::format("{} did not send all of {}", http_.origin(), printable(file.name)));
  });
  return part;
}

int64_t Remote::start_of(const HttpResponse& response, const RemoteFile& file, int64_t offset) const {
  const int64_t start = body_offset(response);
  if (start < 0 || start > offset)
    fail(ErrorCode::network, "{} sent the wrong part of {}", http_.origin(), printable(file.name));
  return start;
}

std::string Remote::path_of(const std::string& name) const {
  std::string path = fmt::format("/{}/resolve/{}", id_.repo, commit_);
  for (const std::filesystem::path& step : std::filesystem::path(name))
    path += "/" + percent_encode(step.string());
  return path;
}

void Remote::check(const HttpResponse& response, const std::string& name) const {
  const long status = response.status;
  if (status / 100 == 2) return;
  const std::string code = response.header("x-error-code");
  const std::string said = response.header("x-error-message");
  const std::string answer =
      fmt::format("{} answered {}{}{}{}", http_.origin(), status,
                  name.empty() ? "" : " for " + printable(name), said.empty() ? "" : ": ", printable(said));
  const char* advice = http_.has_token() ? "check that the token is valid and has access"
                                         : "set HF_TOKEN to a token with access";

  if (status == 408 || status == 429 || status >= 500) throw TransientError(answer, wait_asked_by(response));
  if (code == "GatedRepo") {
    fail(ErrorCode::network, "the model is gated: accept its terms at {}/{} and {} ({})", http_.origin(),
         id_.repo, advice, answer);
  }
  if (code == "RevisionNotFound") {
    fail(ErrorCode::not_found, "the model has no revision {} ({})", id_.revision, answer);
  }
  // To a stranger, the hub answers 401 for a private model and for none alike.
  if (code == "RepoNotFound" || (name.empty() && (status == 404 || (status == 401 && !http_.has_token())))) {
    fail(ErrorCode::not_found, "there is no such model; if it is private, {} ({})", advice, answer);
  }
  if (status == 401 || status == 403)
    fail(ErrorCode::network, "access was refused; check the id, or {} ({})", advice, answer);
  throw Error(status == 404 ? ErrorCode::not_found : ErrorCode::network, answer);
}

}  // namespace ingot
