#include "server/embedding/request.hpp"

#include <fmt/core.h>

#include "base/json.hpp"
#include "server/ollama/fields.hpp"

namespace ingot::server {
namespace {

void check_text_count(const JsonField& list) {
  if (list.size() <= max_embedded_texts) return;
  list.refuse(fmt::format("has {} items, but the limit is {}", list.size(), max_embedded_texts));
}

/// Ids may be those of any tokenizer, and would be embedded without complaint as some other text.
std::vector<std::string> read_input_texts(const JsonField& input) {
  if (input && !input.is_string() && !input.is_array())
    input.refuse("must be a string or a list of strings", JsonFault::wrong_type);
  if (!input.is_array()) return {input.string()};
  if (input.size() > 0 && (input.item(0).is_array() || input.item(0).tree().is_number())) {
    input.refuse(
        "must be text, not token ids, which may be another tokenizer's. With LangChain's OpenAIEmbeddings, "
        "set check_embedding_ctx_length=False",
        JsonFault::unsupported_value);
  }
  check_text_count(input);
  std::vector<std::string> texts;
  for (const JsonField& text : input.items()) texts.push_back(text.string());
  return texts;
}

EmbedOptions read_embed_options(const JsonField& body) {
  return {.prompt_name = body.text("prompt_name"),
          .dimensions = body.integer("dimensions", 1, INT32_MAX).value_or(0),
          .normalize = body.flag("normalize"),
          .truncate = body["truncate"].boolean_or(false)};
}

/// They are for sampling and for loading. Clients send them with every kind of request. Only `num_ctx` could
/// change a vector, as Ollama cuts a text there.
void check_ollama_options(const JsonField& body, int context_tokens) {
  const JsonField options = body["options"];
  if (!options || options.free_form().keys().empty()) return;
  if (const int window = read_num_ctx(body);
      window > 0 && window < context_tokens && body.enabled("truncate")) {
    options["num_ctx"].refuse(
        fmt::format(
            "is {}, but 'truncate' can only cut a text to the model's {} tokens: leave one of them out",
            window, context_tokens),
        JsonFault::unsupported_value);
  }
  body.ignore("options");
}

}  // namespace

EmbedRequest read_openai_embeddings(const JsonField& body) {
  const JsonField format = body["encoding_format"];
  const bool is_base64 = format && format.one_of({"float", "base64"}) == "base64";
  EmbedRequest request{is_base64 ? EmbedRequest::Shape::openai_base64 : EmbedRequest::Shape::openai,
                       read_input_texts(body["input"]), read_embed_options(body)};
  if (request.texts.empty()) body["input"].refuse("must not be empty");
  // Other servers' fields.
  for (const char* key : {"input_type", "task", "instruction", "output_dimension"})
    body[key].allow_only("null");
  body["embed_dtype"].allow_only(R"("float32")");
  body["add_special_tokens"].allow_only("true");
  return request;
}

EmbedRequest read_ollama_embed(const JsonField& body, int context_tokens) {
  EmbedRequest request{EmbedRequest::Shape::ollama, {}, read_embed_options(body)};
  refuse_in_place_of(body, "prompt", "input", "/api/embeddings");
  // A request without a text only asks for the model to be loaded.
  if (const JsonField input = body["input"]; input && !input.equals(R"("")"))
    request.texts = read_input_texts(input);
  request.options.normalize = request.options.normalize.value_or(true);
  check_ollama_options(body, context_tokens);
  return request;
}

EmbedRequest read_ollama_embeddings(const JsonField& body, int context_tokens) {
  EmbedRequest request{EmbedRequest::Shape::ollama_single, {}, read_embed_options(body)};
  refuse_in_place_of(body, "input", "prompt", "/api/embed");
  if (std::string text = body["prompt"].string_or(""); !text.empty())
    request.texts.push_back(std::move(text));
  check_ollama_options(body, context_tokens);
  return request;
}

RerankRequest read_rerank_request(const JsonField& body) {
  RerankRequest request{.query = body["query"].string(),
                        .top = static_cast<size_t>(body.integer("top_n", 1, INT32_MAX).value_or(INT32_MAX)),
                        .returns_documents = body["return_documents"].boolean_or(false),
                        .options = RerankOptions{.truncate = body["truncate"].boolean_or(false)}};
  request.options.instruction = body.text("instruction");
  check_text_count(body["documents"]);
  for (const JsonField& document : body["documents"].items())
    request.documents.push_back((document.is_object() ? document["text"] : document).string());
  body["rank_fields"].allow_only(R"(["text"])");
  body["max_chunks_per_doc"].allow_only("1");
  if (const JsonField count = body["top_k"])
    count.refuse("is not supported: use 'top_n'", JsonFault::unsupported_value);
  for (const char* key : {"max_tokens_per_doc", "raw_scores"}) body[key].allow_only("null");
  return request;
}

}  // namespace ingot::server
