#include "server/request/unread_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <map>
#include <set>
#include <string_view>

#include "server/http/log.hpp"

namespace ingot::server {
namespace {

// The fields that clients send at the top of a request, besides those that its route reads.
// clang-format off

/// Those that would change the result, each with the JSON value that asks for nothing.
const std::map<std::string_view, std::string_view>& unimplemented_fields() {
  constexpr std::string_view none = "null";
  static const std::map<std::string_view, std::string_view> fields{
      // Implemented on other routes.
      {"messages", none}, {"input", none}, {"prompt", none}, {"instructions", none}, {"system", none},
      {"tools", "[]"}, {"tool_choice", R"("auto")"}, {"parallel_tool_calls", "true"}, {"max_tokens", none},
      {"max_completion_tokens", none}, {"max_output_tokens", none}, {"min_tokens", "0"},
      {"ignore_eos", "false"}, {"stop", "[]"}, {"stop_sequences", "[]"}, {"n", "1"}, {"best_of", "1"},
      {"echo", "false"}, {"logprobs", "false"}, {"top_logprobs", "0"}, {"include", "[]"},
      {"return_token_ids", "false"}, {"return_tokens_as_token_ids", "false"},
      {"response_format", R"({"type":"text"})"}, {"text", none}, {"output_config", "{}"},
      {"output_format", none}, {"reasoning", none}, {"reasoning_effort", none}, {"reasoning_budget", none},
      {"include_reasoning", "true"}, {"think", none}, {"enable_thinking", none}, {"thinking", none},
      {"thinking_budget", none}, {"thinking_budget_tokens", none}, {"thinking_token_budget", none},
      {"chat_template_kwargs", "{}"}, {"add_generation_prompt", "true"}, {"add_special_tokens", "false"},
      {"continue_final_message", "false"}, {"previous_response_id", none}, {"context_management", "[]"},
      {"suffix", R"("")"}, {"input_prefix", R"("")"}, {"input_suffix", R"("")"}, {"input_extra", "[]"},
      // OpenAI.
      {"audio", none}, {"modalities", R"(["text"])"}, {"functions", "[]"}, {"function_call", R"("none")"},
      {"web_search_options", none}, {"moderation", none}, {"conversation", none},
      {"background", "false"}, {"truncation", R"("disabled")"},
      // Anthropic.
      {"compaction", none}, {"container", none}, {"mcp_servers", "[]"},
      {"resumption", R"({"type":"disabled"})"}, {"max_tokens_to_sample", none},
      // vLLM.
      {"allowed_token_ids", none}, {"bad_words", "[]"}, {"chat_template", none}, {"documents", "[]"},
      {"early_stopping", "false"}, {"guided_choice", none}, {"guided_grammar", none}, {"guided_json", none},
      {"guided_regex", none}, {"guided_whitespace_pattern", none}, {"include_stop_str_in_output", "false"},
      {"kv_transfer_params", none}, {"ec_transfer_params", none}, {"length_penalty", "1"},
      {"logits_processors", "[]"}, {"logprob_token_ids", none}, {"media_io_kwargs", "{}"},
      {"mm_processor_kwargs", "{}"}, {"priority", "0"}, {"prompt_embeds", none}, {"prompt_logprobs", none},
      {"repetition_detection", none}, {"return_prompt_text", "false"}, {"return_token_offsets", "false"},
      {"skip_special_tokens", "true"}, {"spaces_between_special_tokens", "true"}, {"stop_token_ids", "[]"},
      {"structural_tag", none}, {"structured_outputs", none}, {"truncate_prompt_tokens", none},
      {"use_beam_search", "false"}, {"vllm_xargs", "{}"}, {"watermarking", "false"},
      // SGLang. Routers add the neutral values.
      {"custom_logit_processor", none}, {"ebnf", none}, {"json_schema", none},
      {"no_stop_trim", "false"}, {"regex", none}, {"return_hidden_states", "false"},
      {"separate_reasoning", "true"}, {"stop_regex", none}, {"stream_reasoning", "true"},
      // llama.cpp. Chat front ends send the neutral values to any local server.
      {"adaptive_target", "-1"}, {"dry_multiplier", "0"}, {"dynatemp_range", "0"}, {"grammar", R"("")"},
      {"min_keep", "0"}, {"mirostat", "0"}, {"mirostat_mode", "0"}, {"n_cmpl", "1"},
      {"n_indent", "0"}, {"n_predict", "-1"}, {"n_probs", "0"}, {"post_sampling_probs", "false"},
      {"reasoning_format", R"("auto")"}, {"repeat_last_n", "-1"}, {"response_fields", "[]"},
      {"return_progress", "false"}, {"return_tokens", "false"}, {"samplers", none}, {"t_max_predict_ms", "0"},
      {"tfs", "1"}, {"tfs_z", "1"}, {"timings_per_token", "false"}, {"top_n_sigma", "-1"}, {"typical_p", "1"},
      {"xtc_probability", "0"},
      // Ollama, transformers and others.
      {"do_sample", none}, {"epsilon_cutoff", "0"}, {"eta_cutoff", "0"}, {"format", R"("")"},
      {"guidance_scale", "1"}, {"images", "[]"}, {"max_length", none}, {"max_new_tokens", none},
      {"min_new_tokens", "0"}, {"no_repeat_ngram_size", "0"}, {"num_beams", "1"}, {"num_predict", "-1"},
      {"num_return_sequences", "1"}, {"options", "{}"}, {"penalty_alpha", "0"}, {"random_seed", none},
      {"smoothing_factor", "0"}, {"temp", none}, {"top_a", "0"},
      // Other ways to pick an adapter.
      {"adapter", none}, {"adapter_id", none}, {"adapters", "[]"}, {"lora", "[]"}, {"lora_path", none},
      {"lora_request", none},
      // An argument of the Python clients, which merge it into the body.
      {"extra_body", "{}"},
  };
  return fields;
}

/// Further values with which other servers turn one of those off.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> other_neutral_values{{
    {"max_new_tokens", "-1"}, {"max_tokens", "-1"}, {"min_keep", "1"}, {"n_predict", "-2"}, {"num_predict", "-2"},
    {"random_seed", "-1"}, {"reasoning_budget", "-1"}, {"t_max_predict_ms", "-1"}, {"thinking_budget", "-1"},
    {"thinking_budget_tokens", "-1"}, {"top_n_sigma", "0"},
}};

/// Those that cannot change it.
const std::set<std::string_view>& harmless_fields() {
  static const std::set<std::string_view> fields{
      // There is one model, and many clients cannot leave its name out or cannot be told it.
      "model", "models",
      // Accounting, routing and tracing.
      "access_programs", "anthropic_beta", "anthropic_version", "background_options", "betas",
      "billing_policy", "chat_id", "client_metadata", "diagnostics", "fallback_credit_token", "fallbacks",
      "inference_geo", "request_id", "server_timeout_minutes", "service_tier", "session_id", "speed",
      "storage_routing", "store", "stream_options", "usage", "user_profile_id", "workspace_id",
      // Caching and speed.
      "cache_control", "cache_prompt", "image", "keep_alive", "prediction", "promptCacheKey",
      "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
      // Settings of what is refused unless it is off.
      "adaptive_decay", "dry_allowed_length", "dry_base", "dry_penalty_last_n", "dry_sequence_breakers",
      "dynatemp_exponent", "max_tool_calls", "mirostat_eta", "mirostat_tau", "truncation_side",
      "xtc_threshold",
  };
  return fields;
}
// clang-format on

constexpr size_t max_header_bytes = 1024;  // nginx has 4 KiB for all of a response's headers.
constexpr size_t max_logged_names = 1000;

/// The key "a b" of "messages[2]" becomes "messages[].a%20b".
std::string printable_name(const JsonField& object, std::string_view key) {
  constexpr size_t max_key_bytes = 64;
  std::string name = object.name_without_indices();
  if (!name.empty()) name += '.';
  for (const char letter : key.substr(0, max_key_bytes)) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || letter == '_' || letter == '-';
    name += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return name.empty() ? R"("")" : name;
}

/// The first few distinct names.
struct Listing {
  std::vector<std::string> names;
  std::string header;
  bool is_full = false;

  void add(std::string name) {
    if (is_full || std::ranges::count(names, name) > 0) return;
    is_full = header.size() + name.size() > max_header_bytes;
    header.append(header.empty() ? "" : ", ").append(is_full ? "..." : name);
    if (!is_full) names.push_back(std::move(name));
  }
};

/// The fields that an unknown member of `object` might have been meant for, and that could change the reply.
NearMisses candidates(const JsonField& object, const std::vector<std::string>& known) {
  NearMisses names;
  // Programs keep notes of their own on messages, such as `context` beside `content`.
  const bool is_in_list = object.name().find('[') != std::string::npos;
  for (const std::string& name : known) {
    if (name != "model" && (!is_in_list || !object[name])) names.add(name);
  }
  if (!object.name().empty()) return names;
  for (const auto& [name, neutral] : unimplemented_fields()) names.add(name);
  return names;
}

/// Whether `key` is a field of some API. Refuses it if it asks for anything.
bool check_foreign(std::string_view key, const JsonField& member) {
  const auto found = unimplemented_fields().find(key);
  if (found == unimplemented_fields().end()) return harmless_fields().contains(key);
  if ((key.starts_with("adapter") || key.starts_with("lora")) && member && !member.equals(found->second))
    member.refuse("is not supported: give an adapter's name as `model`");
  const auto is_given = [&](const auto& neutral) {
    return neutral.first == key && member.equals(neutral.second);
  };
  if (std::ranges::none_of(other_neutral_values, is_given)) member.allow_only(found->second);
  return true;
}

/// The fewest letters that a name needs to be recognised with 0, 1 and 2 slips.
constexpr std::array<size_t, 3> letters_for_slips{1, 4, 9};

bool is_within(std::string_view one, std::string_view other, int slips) {
  const auto same = static_cast<size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  one.remove_prefix(same);
  other.remove_prefix(same);
  if (one.empty() || other.empty()) return std::ssize(one) + std::ssize(other) <= slips;
  if (slips == 0) return false;
  const auto after = [&](size_t of_one, size_t of_other) {
    return is_within(one.substr(of_one), other.substr(of_other), slips - 1);
  };
  const bool is_swap = one.size() > 1 && other.size() > 1 && one[0] == other[1] && one[1] == other[0];
  return after(1, 0) || after(0, 1) || after(1, 1) || (is_swap && after(2, 2));
}

}  // namespace

HttpHeaders UnreadFields::review(const JsonField& body) {
  Listing ignored;
  for (const std::string& name : body.ignored()) ignored.add(name);
  body.for_each_object_with_unread([&](const JsonField& object) {
    const std::vector<std::string> known = object.known_keys();
    const NearMisses near_misses = candidates(object, known);
    object.for_each_member([&](const std::string& key, const JsonField& member) {
      if (!member || std::ranges::binary_search(known, key)) return;
      // Ollama has its sampling in `options`, so other APIs' words for that end up there.
      if ((object.name().empty() || object.name() == "options") && check_foreign(key, member)) return;
      if (const std::string_view meant = near_misses.find(key); !meant.empty())
        refuse_field(member, fmt::format("is not a known field; did you mean '{}'?", meant),
                     "unknown_parameter");
      if (!ignored.is_full) ignored.add(printable_name(object, key));
    });
  });
  if (ignored.header.empty()) return {};
  for (const std::string& name : ignored.names) log_once(name);
  return {{std::string(ignored_fields_header), ignored.header}};
}

void UnreadFields::log_once(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (logged_.size() == max_logged_names || !logged_.insert(name).second) return;
  log_warning(fmt::format("ignoring the field '{}', in this request and in later ones", name));
  if (logged_.size() == max_logged_names)
    log_warning(fmt::format("further fields are named only in the header {}", ignored_fields_header));
}

NearMisses::Spelling::Spelling(std::string_view text) : whole(text) {
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::ispunct(byte) != 0 || letter == ' ') continue;
    letters += static_cast<char>(std::tolower(byte));
    present |= uint32_t{1} << (byte % 32);
  }
}

std::string_view NearMisses::find(std::string_view word) const {
  const Spelling given(word);
  for (int slips = 0; slips < std::ssize(letters_for_slips); ++slips) {
    for (const Spelling& name : names_) {
      if (name.letters.size() < letters_for_slips[slips]) continue;
      if (std::abs(std::ssize(name.letters) - std::ssize(given.letters)) > slips) continue;
      if (std::popcount(name.present ^ given.present) > 2 * slips) continue;
      if (is_within(name.letters, given.letters, slips)) return name.whole;
    }
  }
  return {};
}

}  // namespace ingot::server
