#include "server/request/foreign_fields.hpp"

namespace ingot::server {

// clang-format off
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
      // OpenAI.
      {"audio", none}, {"modalities", R"(["text"])"}, {"functions", "[]"}, {"function_call", R"("none")"},
      {"suffix", R"("")"}, {"web_search_options", none}, {"moderation", none}, {"conversation", none},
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
      {"custom_logit_processor", none}, {"ebnf", none}, {"json_schema", none}, {"lora_path", none},
      {"no_stop_trim", "false"}, {"regex", none}, {"return_hidden_states", "false"},
      {"separate_reasoning", "true"}, {"stop_regex", none}, {"stream_reasoning", "true"},
      // llama.cpp. Chat front ends send the neutral values to any local server.
      {"adaptive_target", "-1"}, {"dry_multiplier", "0"}, {"dynatemp_range", "0"}, {"grammar", R"("")"},
      {"lora", "[]"}, {"min_keep", "0"}, {"mirostat", "0"}, {"mirostat_mode", "0"}, {"n_cmpl", "1"},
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
      // An argument of the Python clients, which merge it into the body.
      {"extra_body", "{}"},
  };
  return fields;
}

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

}  // namespace ingot::server
