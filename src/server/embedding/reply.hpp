// Starts a request for embeddings or for reranking, and answers it once the model has.
#pragma once

#include "server/completion.hpp"
#include "server/embedding/request.hpp"
#include "server/slow_work.hpp"

namespace ingot::server {

/// The most memory that the request's tokens and its response take.
size_t bytes_to_hold(const ServedModel& served, const EmbedRequest& request);
size_t bytes_to_hold(const ServedModel& served, const RerankRequest& request);

/// These throw if the model refuses the request. Later errors go to `refuse`. `served` must outlive the
/// response.
HttpResponse start_encoding(const ServedModel& served, EmbedRequest request, SlowWork::Refuse refuse);
HttpResponse start_encoding(const ServedModel& served, RerankRequest request, SlowWork::Refuse refuse);

}  // namespace ingot::server
