#include "device/mlx/chain.hpp"

#include <mlx/compile.h>
#include <mlx/transforms.h>

#include <functional>
#include <unordered_map>

namespace ingot::mlx_device {
namespace {

using Compiled = std::function<Arrays(const Arrays&)>;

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
  if (!compiles) return chain(inputs).front();
  // Never destroyed: its entries would call MLX's own statics at exit.
  static auto& compiled = *new std::unordered_map<Chain, Compiled>;
  Compiled& function = compiled[chain];
  if (!function) function = mx::compile(Compiled(chain), true);
  return function(inputs).front();
}

mx::array scaled(const mx::array& x, const mx::array& factors) {
  return fused([](const Arrays& in) { return Arrays{mx::astype(in[0] * in[1], in[0].dtype())}; },
               {x, factors});
}

}  // namespace ingot::mlx_device
