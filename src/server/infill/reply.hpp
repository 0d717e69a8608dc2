// Writes the replies of llama.cpp's /infill.
#pragma once

#include <memory>

#include "server/completion.hpp"
#include "server/infill/request.hpp"

namespace ingot::server {

std::unique_ptr<ReplyWriter> make_infill_writer(const ServedModel& served, const InfillRequest& request);

}  // namespace ingot::server
