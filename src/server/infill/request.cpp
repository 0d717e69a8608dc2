#include "server/infill/request.hpp"

#include <algorithm>
#include <climits>

#include "server/request/common_fields.hpp"
#include "server/request/gap.hpp"

namespace ingot::server {
namespace {

/// llama.cpp runs only the samplers that are listed. Ours have a fixed order, so only the lists in which that
/// does not count are taken.
void read_samplers(const JsonField& samplers, Sampling& sampling) {
  const std::vector<std::string> names = samplers.texts();
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  if (!names.empty() && !has("infill"))
    samplers.refuse("is not supported, unless it is empty or has 'infill'", JsonFault::unsupported_value);
  for (const JsonField& name : samplers.items())
    name.one_of({"infill", "top_k", "top_p", "min_p", "temperature", "penalties"});
  // That sampler drops every token below a probability of 0.2. The nearest here is to take the likeliest.
  sampling.temperature = has("infill") ? 0 : 1;
  sampling.top_k = 0;
  sampling.top_p = 1;
  sampling.min_p = 0;
  if (!has("penalties")) turn_off_penalties(sampling);
}

}  // namespace

InfillRequest read_infill_request(const JsonField& body, const ServedModel& served) {
  InfillRequest request;
  request.completion.stream = body["stream"].boolean_or(false);
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  if (const JsonField samplers = body["samplers"]) read_samplers(samplers, options.sampling);
  for (const char* name : {"max_tokens", "n_predict"}) {
    if (const JsonField limit = body[name]) options.max_tokens = read_token_limit(limit);
  }
  if (const JsonField stop = body["stop"]) options.stop = read_stops(stop);
  options.ignore_eos = body["ignore_eos"].boolean_or(false);
  request.limits = {body.integer("n_indent", -1, INT_MAX).value_or(0),
                    std::chrono::milliseconds(body.integer("t_max_predict_ms", -1, INT_MAX).value_or(0))};
  request.fields = body.texts("response_fields").value_or(std::vector<std::string>());
  body.skip(
      {"id_slot", "t_max_prompt_ms"});  // There are no slots to choose, and llama.cpp has no such limit.

  const JsonField suffix = body["input_suffix"];
  // `prompt` is the start of the cursor's line.
  Infill infill{body["input_prefix"].string() + body["prompt"].string_or(""), suffix.string()};
  body.skip({"input_extra.time"});
  for (const JsonField& file : body["input_extra"].items())
    infill.files.push_back({file["filename"].string_or("tmp"), file["text"].string()});
  request.truncated = set_gap(request.completion, infill, suffix, served);
  return request;
}

}  // namespace ingot::server
