#pragma once

#include "cli/command.hpp"
#include "ingot/sampling.hpp"

namespace ingot::cli {

/// An option for each field of `sampling`. The library checks their ranges.
void declare_sampling(Command& command, Sampling& sampling);

}  // namespace ingot::cli
