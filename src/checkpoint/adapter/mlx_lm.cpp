// mlx-lm stores MODULE.lora_a as [in, rank] and MODULE.lora_b as [rank, out].
#include <climits>

#include "checkpoint/adapter/trainers.hpp"
#include "checkpoint/views.hpp"

namespace ingot {

/// The rest of the config is the command line of the training run.
void check_mlx_config(const JsonField& config) {
  if (config.text("fine_tune_type").value_or("lora") != "lora")
    config.refuse(ErrorCode::unsupported, "fine_tune_type", "only lora is supported");
  const JsonField parameters = config["lora_parameters"].object();
  for (const std::string& key : parameters.keys()) {
    // Old releases also saved an alpha, which they did not use.
    const bool known = key == "rank" || key == "scale" || key == "dropout" || key == "keys" || key == "alpha";
    if (!known && parameters.enabled(key))
      parameters.refuse(ErrorCode::unsupported, key, "that option is not supported");
  }
}

std::vector<StoredUpdate> take_mlx_updates(const JsonField& config, TensorStore& store) {
  const int rank = config["lora_parameters"]["rank"].integer(1, INT_MAX);
  const float scale = config["lora_parameters"]["scale"].f32();
  const Transposer transposer;
  std::vector<StoredUpdate> updates;
  for (const std::string& name : store.unused()) {
    if (!name.ends_with(".lora_a")) continue;
    const std::string module = module_of(name);
    updates.push_back({module, transposer.transposed(take_factor(store, name, 1, rank), 1),
                       transposer.transposed(take_factor(store, module + ".lora_b", 0, rank), 1), scale});
  }
  return updates;
}

}  // namespace ingot
