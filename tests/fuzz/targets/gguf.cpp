// A whole GGUF file: its header, its model with every weight read, and its tokenizer.
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/gguf/header.hpp"
#include "engine/model_text.hpp"
#include "fuzz/target.hpp"
#include "model/model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

void open_gguf(std::string_view input) {
  static const TempFolder folder;
  const std::filesystem::path file = folder.write("model.gguf", input);
  const bool has_header = accepts([&] {
    for (const auto& [name, tensor] : gguf::read_header(file).tensors) {
      require(tensor.bytes == 0 || (tensor.offset > 0 && tensor.offset + tensor.bytes <= std::ssize(input)),
              "a tensor lies inside its file");
    }
  });
  if (!has_header) return;
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(file);
  accepts([&] {
    for (const BoundWeight& bound : open_model(*checkpoint).decoder_weights) {
      if (!bound.weight) continue;
      require(std::ssize(read_floats(*bound.weight)) == count_values(bound.shape),
              "a weight has its shape's size");
    }
  });
  accepts([&] { load_tokenizer(*checkpoint).encode("a b\xc3\xa9 <s>1", true); });
  accepts([&] { checkpoint->special_tokens(); });
  accepts([&] { checkpoint->chat_templates(); });
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::open_gguf)
