#pragma once

namespace ingot::cuda {

/// Whether the current GPU runs machine code for sm_90a. A Hopper GPU does not if the build left that out.
bool runs_sm90a_code();

}  // namespace ingot::cuda
