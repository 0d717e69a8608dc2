#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/adapter.hpp"
#include "ingot/hub.hpp"
#include "ingot/model.hpp"
#include "ingot/progress.hpp"

namespace ingot {

enum class DeviceKind { automatic, cpu, cuda, mlx };
/// How float weights are quantized while they load: to integers in groups of 64, or to 8-bit floats. A GPU
/// with FP8 tensor cores then rounds the inputs of large products to FP8 too.
enum class Quantization { none, int4, int8, fp8 };
/// How keys and values are cached: in 16-bit floats, or in 8-bit integers.
enum class KvType { automatic, int8 };

struct EngineOptions {
  DeviceKind device = DeviceKind::automatic;
  int threads = 0;           ///< CPU threads; 0 for one a core that this process may use.
  int64_t memory_bytes = 0;  ///< For the weights, caches and scratch of all models; 0 for what is free.
  int device_index = 0;      ///< Which of the visible CUDA GPUs. The other devices have only 0.
  /// A request gets the same bits whatever runs beside it. The CPU always does so, CUDA is then slower, and
  /// MLX refuses.
  bool deterministic = false;
  /// If set, the prefix caches of all models are also kept under this folder, where later loads find them.
  /// Destroying a model waits for what it has yet to write.
  std::filesystem::path cache_dir;
  int64_t cache_dir_bytes = 0;  ///< The most that they take there; 0 for 16 GiB.
};

struct LoadOptions {
  Quantization quantize = Quantization::none;
  KvType kv_type = KvType::automatic;
  int context_tokens = 0;  ///< 0 for the model's own, or as much of it as the budget holds.
  int max_running = 0;     ///< Requests in one step; 0 for the device's default.
  int max_waiting = 1024;  ///< Requests queued behind those; one more is `ErrorCode::overloaded`.
  /// The most that one image takes; a larger one is scaled down. 0 loads no tower. If unset, the model's own,
  /// or less where the budget is tight.
  std::optional<int> image_tokens;
  bool speculate = true;        ///< Guess tokens ahead, and check them in one step. The reply stays the same.
  std::filesystem::path draft;  ///< A smaller model with the same tokenizer, to guess with.
  bool random_weights = false;  ///< For benchmarks: the path is a config file, and there is no tokenizer.
  /// The most of the engine's budget that the model takes; 0 for all that is left.
  int64_t budget_bytes = 0;
  std::vector<Adapter> adapters;  ///< A request runs with one of them, or with the base model.
  /// On CUDA, the experts of the first so many routed layers stay in the host's memory, and the CPU runs
  /// them. If unset, as few as let the model fit the budget, or none if the engine is deterministic.
  std::optional<int> cpu_experts;
};

/// What loading a model would take, found without reading a weight.
struct Inspection {
  struct WeightGroup {
    std::string format;  ///< Such as "bf16" or "affine 4-bit, groups of 64".
    std::string kernel;  ///< What this engine's device runs it with.
    int tensors = 0;
    int64_t parameters = 0;
  };
  struct DraftModel {
    std::string family;
    int64_t parameters = 0;
    int context_tokens = 0;  ///< Longer requests get none of its guesses.
    int64_t weight_bytes = 0;
    int64_t memory_bytes = 0;  ///< Its part of the budget: weights, scratch and cache.
  };

  std::string family;
  int64_t parameters = 0;
  int hidden_size = 0;
  int vocabulary_size = 0;
  bool tied_head = false;  ///< The embedding table is also the output projection.
  int context_tokens = 0;
  int image_tokens = 0;             ///< The most that one image takes; 0 if it would read no images.
  std::vector<std::string> layers;  ///< A description of each layer.
  std::vector<WeightGroup> weights;
  int64_t weight_bytes = 0;
  int64_t lookup_bytes = 0;  ///< Of those, in tables of which a token reads only its own row.
  int64_t expert_bytes = 0;  ///< Of those, in routed experts.
  double expert_share = 0;   ///< The part of the experts that one token chooses.
  int64_t scratch_bytes = 0;
  int64_t cache_bytes_per_token = 0;   ///< In the layers that keep the whole context.
  int64_t window_bytes_per_token = 0;  ///< In the layers that keep only the last `window_tokens`.
  int window_tokens = 0;
  int64_t state_bytes = 0;  ///< The recurrent state of one sequence, however long.
  int64_t budget_bytes = 0;
  std::vector<std::string> obstacles;  ///< What stops this engine from running it; empty if nothing does.
  std::vector<std::string> notices;    ///< What loading it would tell `Monitor::on_notice`.
  std::string attention;  ///< What attends for decoding rows, on a device where that depends on the machine.
  /// If memory is the obstacle, changes that would each make it fit, as options of the command line: such as
  /// "--quantize int4 (a context of 4096 tokens)".
  std::vector<std::string> suggestions;
  int64_t download_bytes = 0;  ///< Of weights that the cache lacks. Only `Engine::preview` sets it.
  /// A description of the checkpoint's multi-token-prediction layer, or "not used: " and the reason. Empty if
  /// it has none, or if the options turn speculation off or name a draft model.
  std::string draft_layer;
  /// The budget with which it is of use: its weights, moderate steps, and a context of 8,192 tokens unless
  /// the options name one.
  int64_t needed_bytes = 0;
  Task task = Task::generate;
  bool can_chat = false;    ///< Whether it has a chat template that works.
  bool can_reason = false;  ///< As `Model::can_reason`.
  bool can_infill = false;  ///< As `Tokenizer::can_infill`.
  /// Of `cache_bytes_per_token`, the keys and values of which a token reads at most `indexed_tokens`.
  int64_t indexed_bytes_per_token = 0;
  int indexed_tokens = 0;
  std::optional<DraftModel> draft_model;  ///< If the options name one, and it can run.
  std::vector<std::string> adapters;      ///< A description of each of `LoadOptions::adapters`.
  int cpu_experts = 0;                    ///< The layers whose experts a GPU leaves to the CPU.
  int64_t cpu_expert_bytes = 0;           ///< Their matrices, which are no part of `weight_bytes`.
  int64_t host_bytes = 0;  ///< What they take of the host's memory, scratch included. No budget counts it.
};

/// A device and a memory budget. Copies share them.
class Engine {
 public:
  explicit Engine(const EngineOptions& options = {});

  /// Loads the checkpoint in a folder. `locate` turns a hub id into one. The monitor gets a notice if the
  /// model runs on the CPU beside a GPU, wholly or in part, or with less memory, context or image tokens than
  /// expected.
  Model load(const std::filesystem::path& folder, const LoadOptions& options = {},
             const Monitor& monitor = {}) const;
  Inspection inspect(const std::filesystem::path& folder, const LoadOptions& options = {}) const;

  /// `load` for a folder or a hub id, as `locate` takes them; `options.draft` may be either too. It downloads
  /// weights only once their headers, the config and the tokenizer show that the model would load.
  Model open(std::string_view model, const HubOptions& hub, const LoadOptions& options = {},
             const Monitor& monitor = {}) const;
  /// `inspect` for the same. Of a model that is not cached, it fetches the small files and no weights.
  Inspection preview(std::string_view model, const HubOptions& hub, const LoadOptions& options = {},
                     const Monitor& monitor = {}) const;

  /// Such as "cuda (NVIDIA H100 80GB HBM3)".
  std::string device_name() const;
  /// About how much of the host's memory is left to the rest of the program once the loaded models have used
  /// all of their shares, within the limits that the process has.
  int64_t spare_host_bytes() const;
  /// Measures how fast the device reads its memory, in bytes a second.
  double measure_bandwidth() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// This library's version, such as "0.1.0".
std::string version();

}  // namespace ingot
