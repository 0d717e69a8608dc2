// Responses that wait for a model, or keep one loaded.
#pragma once

#include "server/models/pool.hpp"

namespace ingot::server {

/// Ties `held` to the response's task and to those that follow from it, so that it outlives them.
HttpResponse holding(std::shared_ptr<const void> held, HttpResponse response);

/// A response that `serve` gives once the ticket is settled. `interrupted` is the one if the server stops
/// first.
HttpResponse once_settled(std::shared_ptr<ModelPool::Ticket> ticket, bool is_slow,
                          std::function<HttpResponse()> serve, HttpResponse interrupted);

}  // namespace ingot::server
