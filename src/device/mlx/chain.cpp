#include "device/mlx/chain.hpp"

#include <mlx/compile.h>
#include <mlx/transforms.h>

namespace ingot::mlx_device {
namespace {

bool can_compile() {
  const Chain probe = [](const Arrays& inputs) { return Arrays{mx::abs(mx::square(inputs[0]))}; };
  try {
    mx::eval(mx::compile(probe, true)({mx::array({1.0F, 2.0F})}));
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

mx::array fused(Chain chain, const Arrays& inputs) {
  static const bool compiles = can_compile();
  return (compiles ? mx::compile(chain, true)(inputs) : chain(inputs)).front();
}

}  // namespace ingot::mlx_device
