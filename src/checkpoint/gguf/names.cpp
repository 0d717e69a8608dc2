#include "checkpoint/gguf/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <map>
#include <regex>

#include "base/encodings.hpp"

namespace ingot::gguf {
namespace {

namespace fs = std::filesystem;

/// Longer than any file system allows a name to be.
constexpr size_t kMaxPathBytes = 1024;

/// Hidden ones are such as the twins that macOS leaves on other disks.
bool is_gguf_name(const std::string& name) {
  const fs::path path(name);
  const auto is_hidden = [](const fs::path& step) { return step.string().starts_with('.'); };
  return name.ends_with(".gguf") && name.size() <= kMaxPathBytes && path.is_relative() &&
         std::none_of(path.begin(), path.end(), is_hidden) && name == printable(name);
}

bool has_word(const std::string& name, const char* word) {
  return lower_case(fs::path(name).filename().string()).find(word) != std::string::npos;
}

/// The last in the name, or nothing. Unsloth puts "UD-" before those of its own mixes.
std::string quantization_in(const std::string& name) {
  static const std::regex kQuantization(
      R"((?:^|[-._ /])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|(?:MX|NV)FP4(?:_MOE)?|(?:BF|FP?)(?:16|32)))(?=$|[-._ /]))",
      std::regex::icase);
  std::string last;
  for (std::sregex_iterator match(name.begin(), name.end(), kQuantization), end; match != end; ++match)
    last = (*match)[1];
  return last;
}

/// Four bits come first: they take the least memory on a GPU, which widens the smaller types.
int64_t rank_of(const NamedModel& model) {
  constexpr std::array kLiked = {
      "q4_k_m",     "q4_k",   "q4_k_s", "q4_0", "q4_1", "mxfp4", "mxfp4_moe", "q4_k_l", "ud-q4_k_m",
      "ud-q4_k_xl", "q5_k_m", "q5_k_s", "q5_0", "q5_1", "q8_0",  "q6_k",      "iq4_xs", "iq4_nl",
      "q3_k_l",     "q3_k_m", "bf16",   "f16",  "fp16", "f32",   ""};
  return std::ranges::find(kLiked, lower_case(quantization_in(model.parts[0]))) - kLiked.begin();
}

}  // namespace

std::optional<PartName> PartName::parse(const std::string& name) {
  constexpr size_t kEndingBytes = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kEndingBytes) return std::nullopt;
  const char* ending = name.data() + name.size() - kEndingBytes;
  PartName part{name.substr(0, name.size() - kEndingBytes)};
  std::from_chars(ending + 1, ending + 6, part.number);
  std::from_chars(ending + 10, ending + 15, part.count);
  return part.count <= kMaxParts && part.of(part.number) == name ? std::optional(part) : std::nullopt;
}

std::string PartName::of(int part) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count);
}

bool is_tower_name(const std::string& name) {
  return is_gguf_name(name) && has_word(name, "mmproj");
}

std::vector<NamedModel> models_among(const std::set<std::string>& names) {
  std::vector<NamedModel> models;
  std::map<std::string, int> uses;
  for (const std::string& name : names) {
    if (!is_gguf_name(name) || is_tower_name(name)) continue;
    const std::optional<PartName> part = PartName::parse(name);
    NamedModel model{quantization_in(name), {name}};
    const bool is_importance_matrix = model.label.empty() && has_word(name, "imatrix");
    if (is_importance_matrix || (part && part->number != 1)) continue;
    for (int number = 2; part && number <= part->count; ++number) model.parts.push_back(part->of(number));
    ++uses[lower_case(model.label)];
    models.push_back(std::move(model));
  }
  for (NamedModel& model : models) {
    if (model.label.empty() || uses[lower_case(model.label)] > 1) model.label = model.parts[0];
  }
  return models;
}

const NamedModel* choose_model(const std::vector<NamedModel>& models, const std::string& label) {
  if (models.empty()) return nullptr;
  if (label.empty()) return &*std::ranges::min_element(models, {}, rank_of);
  for (const std::string& wanted : {lower_case(label), "ud-" + lower_case(label)}) {
    for (const NamedModel& model : models) {
      const auto is_wanted = [&](const std::string& name) { return lower_case(name) == wanted; };
      if (is_wanted(model.label) || std::ranges::any_of(model.parts, is_wanted)) return &model;
    }
  }
  return nullptr;
}

std::vector<std::string> towers_among(const std::set<std::string>& names, const std::string& model) {
  const fs::path folder = fs::path(model).parent_path();
  const std::string quantization = quantization_in(fs::path(model).filename().string());
  const bool has_own_folder = !quantization.empty() && folder.filename().string().ends_with(quantization);
  std::vector<std::string> towers;
  for (const std::string& name : names) {
    const fs::path place = fs::path(name).parent_path();
    if (is_tower_name(name) && (place == folder || (has_own_folder && place == folder.parent_path())))
      towers.push_back(name);
  }
  return towers;
}

}  // namespace ingot::gguf
