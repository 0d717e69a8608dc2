// Reads the requests for embeddings and for reranking: OpenAI's, Ollama's and Cohere's.
#pragma once

#include <string>
#include <vector>

#include "ingot/embedding.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

constexpr size_t max_embedded_texts = 16384;

struct EmbedRequest {
  enum class Shape { openai, openai_base64, ollama, ollama_single };

  Shape shape = Shape::openai;
  std::vector<std::string> texts;
  EmbedOptions options;
};

struct RerankRequest {
  std::string query;
  std::vector<std::string> documents;
  size_t top = 0;  // The most results.
  bool returns_documents = false;
  RerankOptions options;
};

EmbedRequest read_openai_embeddings(const JsonField& body);
/// /api/embed.
EmbedRequest read_ollama_embed(const JsonField& body, int context_tokens);
/// /api/embeddings, which is older and takes one text.
EmbedRequest read_ollama_embeddings(const JsonField& body, int context_tokens);
RerankRequest read_rerank_request(const JsonField& body);

}  // namespace ingot::server
