#include "hub/damage.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "checkpoint/file.hpp"
#include "checkpoint/gguf/header.hpp"
#include "checkpoint/safetensors/safetensors.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxComparedBytes = int64_t{1} << 30;
constexpr int64_t kTailBytes = 4096;

/// A file of a snapshot links to a blob that is named for its checksum.
bool matches_its_link(const fs::path& file) {
  std::error_code no_link;
  const std::string etag = fs::read_symlink(file, no_link).filename().string();
  return (is_sha1(etag) || is_sha256(etag)) && has_etag(file, etag);
}

/// Whether `text` is the start of the hub's file. After a crash, zeros may stand for what was not yet
/// written.
bool is_start_of(Remote& remote, const RemoteFile& file, std::string_view text, const Monitor& monitor) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  if (text.empty()) return true;
  if (std::ssize(text) >= file.bytes) return false;
  bool same = true;
  retry(monitor, [&] {
    remote.read(file, 0, [&](int64_t offset, std::string_view bytes) {
      if (offset < std::ssize(text)) same = same && bytes.starts_with(text.substr(offset, bytes.size()));
    });
  });
  return same;
}

}  // namespace

Checksum::Checksum(const std::string& etag, int64_t bytes) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool git = is_sha1(etag);
  if (!context_ || EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(ErrorCode::unsupported, "this system's OpenSSL offers no {}", git ? "SHA-1" : "SHA-256");
  }
  const std::string header = fmt::format("blob {}", bytes);
  if (git) EVP_DigestUpdate(context_.get(), header.c_str(), header.size() + 1);
}

void Checksum::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Checksum::finish() {
  std::array<uint8_t, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  std::string hex;
  for (const uint8_t byte : std::span(digest).first(size)) hex += fmt::format("{:02x}", byte);
  return hex;
}

bool has_etag(const fs::path& file, const std::string& etag) {
  const File source(file, File::Mode::read);
  const int64_t size = source.size();
  Checksum checksum(etag, size);
  source.read_pieces(size,
                     [&](int64_t /*offset*/, std::span<const std::byte> piece) { checksum.add(piece); });
  return checksum.finish() == etag;
}

bool ends_properly(const fs::path& file, const fs::path& kind) {
  if (kind == ".safetensors" || kind == ".gguf") {
    try {
      if (kind == ".gguf") {
        gguf::read_header(file);
      } else {
        read_safetensors(file);
      }
      return true;
    } catch (const Error& error) {
      return error.code() != ErrorCode::bad_checkpoint;
    }
  }
  const File source(file, File::Mode::read);
  const int64_t size = source.size();
  std::string tail(std::min(size, kTailBytes), '\0');
  source.read(size - std::ssize(tail), std::as_writable_bytes(std::span(tail)));
  if (kind != ".json") return size > 0 && tail.back() != '\0';
  std::string head(tail.size(), '\0');
  source.read(0, std::as_writable_bytes(std::span(head)));
  return trimmed(tail).ends_with(trimmed(head).starts_with('[') ? ']' : '}');  // modules.json is a list.
}

bool looks_cut(const fs::path& file) {
  return fs::is_regular_file(file) && !ends_properly(file, file.extension()) && !matches_its_link(file);
}

std::optional<RemoteFile> needs_download(Remote& remote, const fs::path& folder, const std::string& name,
                                         const Monitor& monitor) {
  const fs::path path = folder / name;
  if (!fs::exists(path)) return remote.describe(name);
  if (matches_its_link(path)) return std::nullopt;
  RemoteFile file = remote.describe(name);
  if (has_etag(path, file.etag)) return std::nullopt;
  const std::string text = read_file(path, kMaxComparedBytes);
  if ((name.ends_with(".json") && !Json::accept(text)) || is_start_of(remote, file, text, monitor)) {
    notify(monitor, "the cached {} is damaged, so it is fetched again", printable(name));
    return file;
  }
  notify(monitor, "{} differs from the hub's, and is kept as your edit; delete it to get the hub's",
         path.string());
  return std::nullopt;
}

}  // namespace ingot
