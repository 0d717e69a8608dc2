#include "server/ollama/models.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/json.hpp"
#include "ingot/error.hpp"
#include "server/digest.hpp"

namespace ingot::server {
namespace {

/// The release of Ollama whose API this follows. Clients turn features on by it, and some refuse an old one.
constexpr const char* followed_release = "0.33.0";
/// No model leaves for being idle. Ollama too says that with a time far ahead.
constexpr const char* never_expires = "2200-01-01T00:00:00Z";

std::string parameter_size(int64_t parameters) {
  const auto count = static_cast<double>(parameters);
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.2f}M", count / 1e6) : fmt::format("{:.0f}K", count / 1e3);
}

/// That of most of the weights.
std::string main_format(const Inspection& inspection) {
  const auto most = std::ranges::max_element(inspection.weights, {}, &Inspection::WeightGroup::parameters);
  return most == inspection.weights.end() ? "" : most->format;
}

Json model_details(const ListedModel& model) {
  const Inspection& inspection = model.inspection;
  return {{"parent_model", model.base.empty() ? "" : ollama_name(model.base)},
          {"format", ""},
          {"family", inspection.family},
          {"families", Json::array({inspection.family})},
          {"parameter_size", parameter_size(inspection.parameters)},
          {"quantization_level", main_format(inspection)},
          {"context_length", model.inspection.context_tokens},
          {"embedding_length", inspection.hidden_size}};
}

Json capabilities(const Inspection& inspection) {
  if (inspection.task != Task::generate)
    return Json::array({inspection.task == Task::embed ? "embedding" : "rerank"});
  Json list = Json::array({"completion"});
  if (inspection.can_chat) list.push_back("tools");  // They are fitted to any template.
  if (inspection.can_infill) list.push_back("insert");
  if (inspection.image_tokens > 0) list.push_back("vision");
  if (inspection.can_reason) list.push_back("thinking");
  return list;
}

/// What both lists say of a model. Clients take the digest for an id: it is not that of any file.
Json listed_model(const ListedModel& model) {
  const std::string name = ollama_name(model.name);
  const Json details = model_details(model);
  return {{"name", name},
          {"model", name},
          {"size", model.inspection.weight_bytes + model.inspection.cpu_expert_bytes},
          {"digest", sha256_hex(name + dump(details))},
          {"details", details}};
}

}  // namespace

std::string ollama_name(const std::string& name) {
  return name.find(':') == std::string::npos ? name + ":latest" : name;
}

std::string ollama_time(std::chrono::system_clock::time_point time) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(second)),
                     std::chrono::duration_cast<std::chrono::microseconds>(time - second).count());
}

std::string read_shown_name(const JsonField& body) {
  std::string older_field = body["name"].string_or("");
  std::string name = body.enabled("model") ? body["model"].string() : older_field;
  body.skip({"model", "verbose", "system", "template", "options"});
  return name;
}

HttpResponse ollama_tags(std::span<const ListedModel> models) {
  Json list = Json::array();
  for (const ListedModel& model : models) {
    list.push_back(listed_model(model));
    list.back().update(
        {{"modified_at", ollama_time(model.created)}, {"capabilities", capabilities(model.inspection)}});
  }
  return {.body = dump({{"models", list}})};
}

HttpResponse ollama_ps(std::span<const ListedModel> models) {
  Json list = Json::array();
  for (const ListedModel& model : models) {
    if (model.status != ListedModel::Status::loaded) continue;
    list.push_back(listed_model(model));
    list.back().update({{"expires_at", never_expires},
                        {"size_vram", model.is_on_gpu ? model.inspection.weight_bytes : 0},
                        {"context_length", model.inspection.context_tokens}});
  }
  return {.body = dump({{"models", list}})};
}

HttpResponse ollama_show(const ListedModel& model) {
  const Inspection& inspection = model.inspection;
  const int context_tokens = model.inspection.context_tokens;
  // Clients size their prompts by `num_ctx` or by the key of the family, so both give what is served.
  const Json info = {{"general.architecture", inspection.family},
                     {"general.basename", model.name},
                     {"general.parameter_count", inspection.parameters},
                     {inspection.family + ".block_count", inspection.layers.size()},
                     {inspection.family + ".context_length", context_tokens},
                     {inspection.family + ".embedding_length", inspection.hidden_size},
                     {inspection.family + ".vocab_size", inspection.vocabulary_size}};
  return {.body = dump({{"parameters", fmt::format("num_ctx {}", context_tokens)},
                        {"details", model_details(model)},
                        {"model_info", info},
                        {"capabilities", capabilities(model.inspection)},
                        {"modified_at", ollama_time(model.created)}})};
}

HttpResponse ollama_version() {
  return {.body = dump({{"version", followed_release}, {"ingot", version()}})};
}

std::optional<ApiError> refuse_model_change(std::string_view path) {
  for (const std::string_view route :
       {"/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/blobs"}) {
    if (path.substr(0, path.find('/', route.size())) != route) continue;
    return ApiError{
        403,
        fmt::format("{} is not supported: no request can download, upload or change a model. Name "
                    "the model to `ingot serve`, on the server's machine",
                    route),
        "unsupported_route"};
  }
  return std::nullopt;
}

}  // namespace ingot::server
