#include "ingot/engine.hpp"

namespace ingot {

std::string version() {
  return INGOT_VERSION;
}

}  // namespace ingot
