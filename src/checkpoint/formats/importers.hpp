// Each packer's tensors, as views in the layouts that the devices run.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/json_field.hpp"
#include "checkpoint/tensor_store.hpp"

namespace ingot {

struct Imported {
  WeightPtr weight;
  std::string stored_type;  // such as "AWQ"
};

/// Takes the tensors that stand for the matrix `name`, such as "lm_head.weight". Nothing if the packer has
/// left that matrix as it was.
using Importer =
    std::function<std::optional<Imported>(TensorStore& store, const std::string& name, const Shape& shape)>;

// Each is given the config's `quantization_config`, and refuses what it cannot honour.

Importer awq_importer(const JsonField& settings);
Importer gptq_importer(const JsonField& settings);
Importer fp8_importer(const JsonField& settings);
Importer compressed_tensors_importer(const JsonField& settings);
Importer modelopt_importer(const JsonField& settings);

/// ModelOpt's tensors need no settings, and its older exports have none in their config.
std::optional<Imported> import_modelopt(TensorStore& store, const std::string& name, const Shape& shape);

}  // namespace ingot
