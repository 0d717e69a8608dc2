// Runs a checkpoint's tower alone, for `compare_towers.py`. It reads a square picture as raw RGB, writes the
// features as raw f32, and prints the median milliseconds, sending the pixels to the device included.
//
//   encode_picture FOLDER cpu|cuda SIDE PIXELS FEATURES REPEATS
#include <algorithm>
#include <chrono>
#include <fstream>

#include "base/fail.hpp"
#include "engine/devices.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 6)
    throw std::invalid_argument("usage: encode_picture FOLDER cpu|cuda SIDE PIXELS FEATURES REPEATS");
  const Plan plan = open_model(*open_checkpoint(arguments[0])).plan;
  if (!plan.tower) throw std::invalid_argument("the checkpoint has no tower that ingot can run");
  const int side = std::stoi(arguments[2]);
  Picture picture{side, side, std::vector<uint8_t>(size_t{3} * side * side)};
  if (!std::ifstream(arguments[3])
           .read(reinterpret_cast<char*>(picture.pixels.data()), std::ssize(picture.pixels)))
    throw std::invalid_argument("the pixels could not be read");

  const auto device =
      open_device({.device = arguments[1] == "cuda" ? DeviceKind::cuda : DeviceKind::cpu}).device;
  const CompileOptions options{.limits = {64, 1, 1},
                               .context_tokens = 64,
                               .state_slots = 1,
                               .image_tokens = plan.tower->shape.tokens(picture)};
  const auto executable = device->compile(plan, options, std::vector(plan.groups.size(), 2), {});
  Features features;
  std::vector<double> times;
  for (int i = 0; i < std::max(1, std::stoi(arguments[5])); ++i) {
    features = {};
    const auto start = std::chrono::steady_clock::now();
    for (int stage = 0; stage < plan.tower->stages(); ++stage) features = executable->encode(picture, stage);
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::ofstream(arguments[4])
      .write(reinterpret_cast<const char*>(features.to_host().data()),
             std::ssize(features) * int64_t{sizeof(float)});
  fmt::print("{}\n", times[times.size() / 2]);
}

}  // namespace
}  // namespace ingot

int main(int argc, char** argv) try {
  ingot::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
