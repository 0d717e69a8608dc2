#include "server/metrics.hpp"

#include <fmt/core.h>

namespace ingot::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP ingot_{0} {2}\n# TYPE ingot_{0} {1}\n", name, type, help);
}

std::string single(std::string_view name, std::string_view help, int64_t value) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("ingot_{} {}\n", name, value);
}

}  // namespace

void Metrics::Histogram::observe(double seconds) {
  for (size_t i = 0; i < bounds.size(); ++i) at_most[i] += seconds <= bounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < bounds.size(); ++i) {
    text += fmt::format("ingot_{}_bucket{{le=\"{}\"}} {}\n", name, bounds[i], at_most[i]);
  }
  return text + fmt::format("ingot_{0}_bucket{{le=\"+Inf\"}} {1}\ningot_{0}_sum {2}\ningot_{0}_count {1}\n",
                            name, count, sum);
}

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

void Metrics::observe_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.observe(seconds);
}

void Metrics::observe_completion(double seconds) {
  const std::lock_guard lock(mutex_);
  completion_.observe(seconds);
}

std::string Metrics::render(const ModelStats& stats) const {
  std::string text =
      single("healthy", "1 while the model can serve requests.", stats.failure.empty() ? 1 : 0);
  text += single("requests_running", "Sequences in the running batch.", stats.running);
  text += single("requests_waiting", "Sequences in the queue.", stats.waiting);
  text += single("cache_capacity_bytes", "The capacity for keys and values.", stats.cache_bytes);
  text += single("cache_used_bytes", "Cache held by running requests.", stats.cache_used_bytes);
  text += single("cache_idle_bytes", "Cache held by the prefix cache alone.", stats.cache_idle_bytes);
  text += single("steps_total", "Forward passes.", stats.total_steps);
  text += single("prompt_tokens_total", "Prompt tokens, cached or not.", stats.total_prompt_tokens);
  text +=
      single("cached_tokens_total", "Prompt tokens taken from the prefix cache.", stats.total_cached_tokens);
  text += single("generated_tokens_total", "Tokens generated.", stats.total_generated_tokens);
  text += single("preemptions_total", "Sequences paused for lack of cache.", stats.total_preemptions);
  text += single("drafted_tokens_total", "Tokens guessed ahead.", stats.total_drafted_tokens);
  text += single("accepted_tokens_total", "Guessed tokens that were right.", stats.total_accepted_tokens);
  text += single("encoded_images_total", "Images run through the vision tower.", stats.total_encoded_images);

  const std::lock_guard lock(mutex_);
  text += heading("http_responses_total", "counter", "Responses by status; 499 is a client that left.");
  for (const auto& [status, count] : responses_) {
    text += fmt::format("ingot_http_responses_total{{status=\"{}\"}} {}\n", status, count);
  }
  text += first_token_.render("time_to_first_token_seconds", "From submitting a request to its first token.");
  return text +
         completion_.render("request_duration_seconds", "From submitting a request to its last token.");
}

}  // namespace ingot::server
