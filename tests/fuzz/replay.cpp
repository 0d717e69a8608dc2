// Runs a fuzz target on its seeds, and on mutations of them that are the same in every run.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "fuzz/target.hpp"

namespace {

namespace fs = std::filesystem;

constexpr int kMutations = 400;
constexpr std::array<std::string_view, 14> kAwkward = {
    "0",        "-1", "2147483648", "99999999999999999999", "1e308", "0.5", "null", "[]", "{}", "\"\"", "\\",
    "\xF0\x9F", "{{", "<"};

std::vector<std::string> read_seeds(const fs::path& folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  std::vector<std::string> seeds;
  for (const fs::path& file : files) {
    std::ifstream stream(file, std::ios::binary);
    seeds.emplace_back(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
  }
  return seeds;
}

void mutate(std::string& input, const std::string& other, std::mt19937& random) {
  const auto below = [&](size_t bound) { return random() % bound; };
  const size_t at = below(input.size() + 1);
  const size_t length = below(16);
  const size_t digits = input.find_first_of("0123456789", at);
  const std::string_view awkward = kAwkward[below(kAwkward.size())];
  switch (below(6)) {
    case 0:
      input.resize(at);
      break;
    case 1:
      input.erase(at, length);
      break;
    case 2:
      input.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 3:
      input.insert(at, other, below(other.size() + 1), 4 * length);
      break;
    case 4:
      input.insert(at, awkward);
      break;
    default:
      if (digits != std::string::npos) {
        input.replace(digits, input.find_first_not_of("0123456789.", digits) - digits, awkward);
      }
  }
}

}  // namespace

int main(int argc, char** argv) {
  ingot::require(argc == 2, "the argument is a folder of seeds");
  const std::vector<std::string> seeds = read_seeds(argv[1]);
  ingot::require(!seeds.empty(), "there are seeds");

  // A crash leaves its input behind.
  const std::string last = fmt::format("{}.input", argv[0]);
  fmt::print(stderr, "the input being tried is kept in {}\n", last);
  const auto run = [&](const std::string& input) {
    std::ofstream(last, std::ios::binary) << input;
    // An exact allocation, so that a read past its end is seen.
    const std::vector<uint8_t> bytes(input.begin(), input.end());
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  };

  std::ranges::for_each(seeds, run);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (int i = 0; i < kMutations; ++i) {
    std::string input = seeds[random() % seeds.size()];
    for (auto edits = 1 + (random() % 3); edits > 0; --edits)
      mutate(input, seeds[random() % seeds.size()], random);
    run(input);
  }
  fs::remove(last);
  fmt::print("{} seeds and {} mutations passed\n", seeds.size(), kMutations);
}
