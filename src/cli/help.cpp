#include "cli/help.hpp"

#include <utility>

#include "ingot/engine.hpp"

namespace ingot::cli {
namespace {

constexpr std::pair<std::string_view, std::string_view> examples[] = {
    {"", R"(ingot run HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?")"},
    {"", "ingot help run"},
    {"run", R"(ingot run HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?")"},
    {"run",
     R"(cat notes.txt | ingot run HuggingFaceTB/SmolLM2-135M-Instruct "Sum this up." --max-tokens 100)"},
    {"serve", "ingot serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080 --memory 2G"},
    {"batch", "ingot batch HuggingFaceTB/SmolLM2-135M-Instruct notes.txt --max-tokens 50"},
    {"embed", R"(ingot embed sentence-transformers/all-MiniLM-L6-v2 "Copper is a metal.")"},
    {"embed", R"(ingot embed cross-encoder/ms-marco-MiniLM-L6-v2 --file notes.txt --query "Name a metal.")"},
    {"pull", "ingot pull HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"list", "ingot list"},
    {"list", "ingot list --json"},
    {"rm", "ingot rm HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"inspect", "ingot inspect HuggingFaceTB/SmolLM2-135M-Instruct --quantize int4"},
    {"quantize", "ingot quantize HuggingFaceTB/SmolLM2-135M-Instruct smol-4bit --bits 4"},
    {"perplexity", "ingot perplexity HuggingFaceTB/SmolLM2-135M-Instruct notes.txt --context 512"},
    {"prompt", "ingot prompt HuggingFaceTB/SmolLM2-135M-Instruct --request chat.json"},
    {"tokenize", "printf Hello | ingot tokenize HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"bench", "ingot bench HuggingFaceTB/SmolLM2-135M-Instruct --prompt 128 --generate 32 --streams 4"},
    {"completion", R"sh(eval "$(ingot completion bash)")sh"},
};

}  // namespace

std::string examples_of(std::string_view command) {
  std::string text = "Examples:";
  for (const auto& [name, example] : examples) {
    if (name == command) text.append("\n  ").append(example);
  }
  return text;
}

std::string version_line() {
  std::string devices = "cpu";
#ifdef INGOT_HAS_CUDA
  devices += ", cuda";
#endif
#ifdef INGOT_HAS_MLX
  devices += ", mlx";
#endif
  return "ingot " + version() + " (devices: " + devices + ")";
}

}  // namespace ingot::cli
