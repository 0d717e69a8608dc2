#include "server/completion_memory.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ingot::server {
namespace {

constexpr size_t usual_token_text_bytes = 4;
/// A token's id, as the engine and the response keep it.
constexpr size_t plain_token_bytes = 24;
/// A scored candidate in JSON: its names and its logprob, and for each byte of its text, that byte and its
/// number.
constexpr size_t candidate_json_bytes = 60;
constexpr size_t json_bytes_per_text_byte = 5;
/// A reply is not ended for what other requests hold until it has grown to this.
constexpr size_t spared_reply_bytes = 4 * HeldBytes::large;

std::string sized(size_t bytes) {
  return format_bytes(static_cast<int64_t>(bytes));
}

}  // namespace

CompletionMemory::CompletionMemory(const CompletionRequest& request)
    : held_(request.held),
      choices_(request.prompts.size() * request.samples),
      candidates_(request.options.logprobs ? 1 + *request.options.logprobs : 0) {}

/// One choice at a time is copied twice on its way into the response.
size_t CompletionMemory::with_copies(size_t json_bytes) const {
  return json_bytes + 2 * json_bytes / choices_;
}

size_t CompletionMemory::token_bytes(size_t text_bytes) const {
  if (candidates_ == 0) return plain_token_bytes;
  const size_t scores = 2 * sizeof(ScoredToken) + candidates_ * sizeof(Candidate);
  return plain_token_bytes + scores +
         with_copies(candidates_ * candidate_json_bytes + text_bytes * json_bytes_per_text_byte);
}

void CompletionMemory::admit(const CompletionRequest& request, const PreparedRequest& prepared,
                             int context_tokens, const ReplyWriter& writer) {
  const GenerateOptions& options = request.options;
  const size_t usual_token = token_bytes(candidates_ * usual_token_text_bytes);
  size_t certain = prepared.held_bytes() + with_copies(writer.echoed_bytes());
  size_t replies = 0;
  size_t sure_replies = 0;
  for (size_t prompt = 0; prompt < request.prompts.size(); ++prompt) {
    const size_t tokens = prepared.prompt_tokens(prompt).size();
    if (options.prompt_logprobs) certain += request.samples * tokens * usual_token;
    // A reply with no limit ends when the model likes. It is counted as it grows.
    const int room = context_tokens - static_cast<int>(tokens);
    const size_t asked =
        std::min(options.max_tokens.value_or(options.ignore_eos ? room : options.min_tokens), room);
    if (request.stream) continue;
    const size_t per_token = request.samples * (usual_token + with_copies(usual_token_text_bytes));
    replies += asked * per_token;
    sure_replies += (options.ignore_eos ? asked : std::min<size_t>(options.min_tokens, asked)) * per_token;
  }
  if (certain > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the request's decoded images, schemas and prompts would take about {}, past the "
                     "limit of {} for one request; send fewer, or ask for fewer choices",
                     sized(certain), sized(held_.most_for_one())),
         "request_too_large"});
  }
  if (certain + replies > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the reply would take about {}, past the limit of {} for one request; stream it, "
                     "or ask for fewer choices, tokens or logprobs",
                     sized(certain + replies), sized(held_.most_for_one())),
         "reply_too_large"});
  }
  add(certain, HeldBytes::large);
  add(sure_replies, spared_reply_bytes);
  reserved_bytes_ = sure_replies;
}

void CompletionMemory::keep(const Event& event, const ReplyWriter& writer) {
  if (event.kind == Event::Kind::prompt) return;  // It was counted at the door.
  size_t bytes = with_copies(event.text.size() + event.call.name.size() + event.call.arguments.size());
  for (const ScoredToken& scored : event.tokens) {
    bytes += token_bytes(writer.spelled_bytes(scored));
  }
  const size_t covered = std::min(bytes, reserved_bytes_);
  reserved_bytes_ -= covered;
  bytes -= covered;
  if (bytes == 0) return;
  if (bytes_ + bytes > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the reply passes the limit of {} for one request; stream it, or ask for fewer "
                     "choices, tokens or logprobs",
                     sized(held_.most_for_one())),
         "reply_too_large"});
  }
  add(bytes, spared_reply_bytes);
}

void CompletionMemory::add(size_t bytes, size_t spared_bytes) {
  held_.add(bytes);
  bytes_ += bytes;
  if (bytes_ >= spared_bytes && held_.is_too_much())
    throw Refusal({503, held_.excess(), HeldBytes::excess_code});
}

}  // namespace ingot::server
