#include "hub/model_name.hpp"

#include <algorithm>
#include <sstream>
#include <vector>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/cache.hpp"

namespace ingot {
namespace {

using Steps = std::vector<std::string>;

std::string joined(Steps::const_iterator first, Steps::const_iterator last, const char* separator) {
  std::string text;
  for (auto step = first; step != last; ++step) text += (step == first ? "" : separator) + *step;
  return text;
}

/// What follows the hub's name in an address, if `text` is one.
std::optional<std::string> path_on_hub(std::string_view text, std::string endpoint) {
  const std::string lower = lower_case(std::string(text));
  if (!endpoint.ends_with('/')) endpoint += '/';
  std::vector<std::string> starts{lower_case(endpoint), "hf://models/", "hf://"};
  for (const std::string scheme : {"https://", "http://", ""}) {
    for (const char* host : {"huggingface.co/", "www.huggingface.co/", "hf.co/"})
      starts.push_back(scheme + host);
  }
  for (const std::string& start : starts) {
    if (start.size() > 1 && lower.starts_with(start)) return std::string(text.substr(start.size()));
  }
  if (lower.find("://") != std::string::npos) {
    fail(ErrorCode::invalid_argument,
         "\"{}\" is not an address on huggingface.co; to use a mirror, set HF_ENDPOINT", printable(text));
  }
  return std::nullopt;
}

Steps steps_of(const std::string& path) {
  Steps steps;
  std::istringstream stream(path.substr(0, path.find_first_of("?#")));
  for (std::string step; std::getline(stream, step, '/');) {
    if (!step.empty()) steps.push_back(percent_decode(step));
  }
  return steps;
}

/// An address may point into a model, but not at something other than what would be loaded.
void check_target(std::string_view address, const std::string& repo, const Steps& target, bool is_folder) {
  if (target.empty()) return;
  const std::string_view format = weight_format_of(target.back());
  if (!is_folder && !format.empty() && format != "safetensors") {
    fail(ErrorCode::unsupported, "\"{}\" holds weights for {}, but ingot downloads only safetensors and GGUF",
         printable(address), format);
  }
  if (is_folder || target.size() > 1) {
    fail(ErrorCode::unsupported,
         "\"{}\" leads into the folder {}, but ingot fetches only the model at the top of {}",
         printable(address), printable(target[0]), repo);
  }
}

/// `steps` are OWNER NAME, and then perhaps a view such as "tree" or "blob", a revision and a file.
ModelName read_address(std::string_view address, Steps steps) {
  if (steps.size() > 1 && (steps[0] == "datasets" || steps[0] == "spaces" || steps[0] == "collections"))
    fail(ErrorCode::invalid_argument, "\"{}\" is one of the hub's {}, not a model", printable(address),
         steps[0]);
  steps.resize(std::max<size_t>(steps.size(), 2));
  if (steps[1].ends_with(".git")) steps[1].resize(steps[1].rfind('.'));
  std::string text = steps[0] + "/" + steps[1];

  auto rest = steps.cend();
  const std::string view = steps.size() > 3 ? steps[2] : "";
  if (text.find('@') != std::string::npos) {
    text = joined(steps.begin(), steps.end(), "/");
  } else if (view == "tree" || view == "blob" || view == "resolve" || view == "raw" || view == "commit" ||
             view == "commits") {
    const bool is_full_ref = steps[3] == "refs" && steps.size() > 5;  // such as refs/pr/1
    rest = steps.begin() + (is_full_ref ? 6 : 4);
    text += "@" + joined(steps.begin() + 3, rest, "/");
  }
  std::optional<ModelId> id = ModelId::parse(text);
  if (!id) {
    fail(ErrorCode::invalid_argument,
         "\"{}\" is not the address of a model, such as https://huggingface.co/owner/name",
         printable(address));
  }
  if (rest != steps.cend() && steps.back().ends_with(".gguf")) {
    id->quantization = printable(joined(rest, steps.cend(), "/"));
  } else {
    check_target(address, id->repo, Steps(rest, steps.cend()), view == "tree");
  }
  return {*id, text.find('@') != std::string::npos};
}

std::optional<ModelName> read_short_name(std::string_view text, const HubOptions& hub, Among among) {
  const size_t at = std::min(text.find_first_of("@:"), text.size());
  if (text.substr(0, at).find('/') != std::string_view::npos) return std::nullopt;
  const std::string end = "/" + lower_case(std::string(text.substr(0, at)));
  Steps repos = cached_repos(hub.cache);
  std::erase_if(repos, [&](const std::string& repo) { return !lower_case(repo).ends_with(end); });
  const auto is_partial = [&](const std::string& repo) { return RepoCache(hub.cache, repo).list().empty(); };
  if (among == Among::whole_if_any && !std::all_of(repos.begin(), repos.end(), is_partial))
    std::erase_if(repos, is_partial);
  if (repos.empty()) return std::nullopt;
  if (repos.size() > 1) {
    fail(ErrorCode::invalid_argument, "several cached models are named \"{}\", so give the owner too: {}",
         printable(text), joined(repos.begin(), repos.end(), ", "));
  }
  const std::optional<ModelId> id = ModelId::parse(repos[0] + std::string(text.substr(at)));
  if (!id) return std::nullopt;
  ModelName name{*id, text.find('@') != std::string_view::npos};
  if (name.has_revision) return name;
  // Whoever has cached only one revision means that one.
  std::set<std::string> revisions;
  for (const CachedModel& model : RepoCache(hub.cache, id->repo).list())
    revisions.insert(ModelId::parse(model.id).value_or(*id).revision);
  if (revisions.size() == 1) name.id.revision = *revisions.begin();
  return name;
}

}  // namespace

std::optional<ModelName> read_model_name(std::string_view text, const HubOptions& hub, Among among) {
  if (const std::optional<std::string> path = path_on_hub(text, hub.endpoint))
    return read_address(text, steps_of(*path));
  if (const std::optional<ModelId> id = ModelId::parse(text))
    return ModelName{*id, text.find('@') != std::string_view::npos, true};
  return read_short_name(text, hub, among);
}

std::string hint_at_cached(std::string_view text, const HubOptions& hub) {
  constexpr size_t kMostHints = 5;
  const std::string part = lower_case(std::string(text));
  Steps repos = cached_repos(hub.cache);
  std::erase_if(repos,
                [&](const std::string& repo) { return lower_case(repo).find(part) == std::string::npos; });
  if (part.empty() || repos.empty() || repos.size() > kMostHints) return {};
  return "; the cache has " + joined(repos.begin(), repos.end(), ", ");
}

}  // namespace ingot
