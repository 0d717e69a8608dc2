#pragma once

#include <string>

#include "cli/batch/input.hpp"
#include "cli/batch/results.hpp"
#include "ingot/model.hpp"
#include "server/models/listed_model.hpp"

namespace ingot::cli {

/// Answers the requests for which `output` has no result yet, through the server's routes and with a progress
/// bar. Throws if it is interrupted or the model fails; what it has written stays.
void run_requests(const Model& model, const server::ListedModel& listed, const BatchInput& input,
                  BatchOutput& output);

}  // namespace ingot::cli
