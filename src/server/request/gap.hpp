// Fill-in-the-middle, for the routes that offer it.
#pragma once

#include "server/completion.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

bool can_infill(const ServedModel& served);

/// Makes `infill` the prompt of `request`, whose options have been read. Returns whether files were left out
/// to leave room for the reply. For a model without markers, it refuses the field `suffix`.
bool set_gap(CompletionRequest& request, const Infill& infill, const JsonField& suffix,
             const ServedModel& served);

}  // namespace ingot::server
