#pragma once

#include "base/resampling.hpp"
#include "image/sizes.hpp"
#include "plan/picture.hpp"

namespace ingot {

/// Antialiased, and rounded where torchvision rounds it for 8-bit images: weights have 16 bits, and the
/// horizontal pass comes first and gives bytes.
Picture resize(Picture source, Size size, Resampling filter = Resampling::bicubic);

}  // namespace ingot
