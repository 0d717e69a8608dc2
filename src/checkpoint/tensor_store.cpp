#include "checkpoint/tensor_store.hpp"

#include "base/fail.hpp"

namespace ingot {
namespace {

class StoredWeight final : public Weight {
 public:
  StoredWeight(std::string name, const Shape& shape, WeightFormat format, Tensor data, Tensor scales,
               Tensor offsets)
      : Weight(std::move(name), count_rows(shape), static_cast<int>(shape.back()), format),
        data_(std::move(data)),
        scales_(std::move(scales)),
        offsets_(std::move(offsets)) {}

  void read(int first, int count, WeightRows& out) const override {
    read_part(data_, first, count, out.data);
    read_part(scales_, first, count, out.scales);
    read_part(offsets_, first, count, out.offsets);
  }

 private:
  void read_part(const Tensor& tensor, int first, int count, std::vector<std::byte>& out) const {
    const int64_t stride = tensor.bytes / rows();
    out.resize(count * stride);
    if (tensor.file) tensor.file->read(tensor.offset + first * stride, out);
  }

  Tensor data_;
  Tensor scales_;
  Tensor offsets_;
};

}  // namespace

TensorStore::TensorStore(std::string origin, Tensors tensors)
    : origin_(std::move(origin)), tensors_(std::move(tensors)) {
  for (const auto& [name, tensor] : tensors_) unused_.insert(unused_.end(), name);
}

const Tensor& TensorStore::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse(name, "is missing");
  return found->second;
}

FloatType TensorStore::float_type(const std::string& name) const {
  const std::optional<FloatType> type = float_type_of(find(name));
  if (!type) {
    fail(ErrorCode::unsupported, "{}: tensor {} has dtype {}, but only BF16, F16 and F32 are supported",
         origin_, name, find(name).dtype);
  }
  return *type;
}

void TensorStore::expect_dtype(const std::string& name, const char* dtype) const {
  if (find(name).dtype != dtype)
    refuse(name, fmt::format("has dtype {}, expected {}", find(name).dtype, dtype));
}

void TensorStore::refuse(const std::string& name, std::string_view problem) const {
  fail(ErrorCode::bad_checkpoint, "{}: tensor {} {}", origin_, name, problem);
}

const Tensor& TensorStore::take(const std::string& name, const Shape& shape, const WeightFormat& format) {
  const Tensor& tensor = find(name);
  if (tensor.shape != shape) {
    refuse(name, fmt::format("has shape {}, but config.json implies {}{}", describe(tensor.shape),
                             describe(shape), format.quantized() ? " (" + describe(format) + ")" : ""));
  }
  unused_.erase(name);
  taken_.insert(&tensor);
  return tensor;
}

void TensorStore::ignore_prefix(const std::string& prefix) {
  auto name = unused_.lower_bound(prefix);
  while (name != unused_.end() && name->starts_with(prefix)) name = unused_.erase(name);
}

Tensors TensorStore::not_handed_out() const {
  Tensors rest;
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(&tensor)) rest.emplace(name, tensor);
  }
  return rest;
}

std::vector<std::byte> read_rows(const Tensor& tensor, int64_t rows, int first, int count) {
  const int64_t stride = tensor.bytes / rows;
  std::vector<std::byte> bytes(count * stride);
  tensor.file->read(tensor.offset + first * stride, bytes);
  return bytes;
}

WeightPtr stored_weight(std::string name, const Shape& shape, WeightFormat format, Tensor data, Tensor scales,
                        Tensor offsets) {
  return std::make_shared<StoredWeight>(std::move(name), shape, format, std::move(data), std::move(scales),
                                        std::move(offsets));
}

}  // namespace ingot
