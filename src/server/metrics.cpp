#include "server/metrics.hpp"

#include <fmt/core.h>

namespace ingot::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP ingot_{0} {2}\n# TYPE ingot_{0} {1}\n", name, type, help);
}

std::string model_label(std::string_view name) {
  std::string label = "model=\"";
  for (const char byte : name) {
    if (byte == '\\' || byte == '"' || byte == '\n') label += '\\';
    label += byte == '\n' ? 'n' : byte;
  }
  return label + '"';
}

std::string braced(const std::string& label) {
  return label.empty() ? "" : "{" + label + "}";
}

}  // namespace

void Histogram::observe(double seconds) {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < bounds.size(); ++i) at_most_[i] += seconds <= bounds[i] ? 1 : 0;
  ++count_;
  sum_ += seconds;
}

std::string Histogram::render(std::string_view name, const std::string& label) const {
  const std::lock_guard lock(mutex_);
  const std::string bucket = fmt::format("ingot_{}_bucket{{{}{}le=", name, label, label.empty() ? "" : ",");
  std::string text;
  for (size_t i = 0; i < bounds.size(); ++i)
    text += fmt::format("{}\"{}\"}} {}\n", bucket, bounds[i], at_most_[i]);
  return text + fmt::format("{0}\"+Inf\"}} {1}\ningot_{2}_sum{3} {4}\ningot_{2}_count{3} {1}\n", bucket,
                            count_, name, braced(label), sum_);
}

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

std::string Metrics::render(std::span<const ModelFigures> models) const {
  std::string text;
  const auto label_of = [&](const ModelFigures& model) {
    return models.size() > 1 ? model_label(model.name) : "";
  };
  const auto add = [&](std::string_view name, std::string_view help, const auto& value_of) {
    text += heading(name, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const ModelFigures& model : models)
      text += fmt::format("ingot_{}{} {}\n", name, braced(label_of(model)), int64_t{value_of(model)});
  };
  const auto add_stat = [&](std::string_view name, std::string_view help, auto member) {
    add(name, help, [&](const ModelFigures& model) { return model.stats.*member; });
  };
  const auto add_histogram = [&](std::string_view name, std::string_view help, Histogram Latencies::*member) {
    text += heading(name, "histogram", help);
    for (const ModelFigures& model : models) text += (model.latencies->*member).render(name, label_of(model));
  };
  add("loaded", "1 while the model is in memory.", [](const ModelFigures& model) { return model.is_loaded; });
  add("healthy", "1 while the model can serve requests.",
      [](const ModelFigures& model) { return model.stats.failure.empty(); });
  add_stat("requests_running", "Sequences in the running batch.", &ModelStats::running);
  add_stat("requests_waiting", "Sequences in the queue.", &ModelStats::waiting);
  add_stat("cache_capacity_bytes", "The capacity for keys and values.", &ModelStats::cache_bytes);
  add_stat("cache_used_bytes", "Cache held by running requests.", &ModelStats::cache_used_bytes);
  add_stat("cache_idle_bytes", "Cache held by the prefix cache alone.", &ModelStats::cache_idle_bytes);
  add_stat("steps_total", "Forward passes.", &ModelStats::total_steps);
  add_stat("prompt_tokens_total", "Prompt tokens, cached or not.", &ModelStats::total_prompt_tokens);
  add_stat("cached_tokens_total", "Prompt tokens taken from the prefix cache.",
           &ModelStats::total_cached_tokens);
  add_stat("generated_tokens_total", "Tokens generated.", &ModelStats::total_generated_tokens);
  add_stat("preemptions_total", "Sequences paused for lack of cache.", &ModelStats::total_preemptions);
  add_stat("drafted_tokens_total", "Tokens guessed ahead.", &ModelStats::total_drafted_tokens);
  add_stat("accepted_tokens_total", "Guessed tokens that were right.", &ModelStats::total_accepted_tokens);
  add_stat("encoded_images_total", "Images run through the vision tower.", &ModelStats::total_encoded_images);
  add_stat("failed_disk_writes_total", "Entries of the prefix cache that could not be written to disk.",
           &ModelStats::total_failed_disk_writes);
  add_histogram("time_to_first_token_seconds", "From submitting a request to its first token.",
                &Latencies::first_token);
  add_histogram("request_duration_seconds", "From submitting a request to its last token.",
                &Latencies::completion);

  const std::lock_guard lock(mutex_);
  text += heading("http_responses_total", "counter", "Responses by status; 499 is a client that left.");
  for (const auto& [status, count] : responses_) {
    text += fmt::format("ingot_http_responses_total{{status=\"{}\"}} {}\n", status, count);
  }
  return text;
}

}  // namespace ingot::server
