#include <cmath>

#include "base/fail.hpp"
#include "model/encoders/encoders.hpp"
#include "model/towers/towers.hpp"
#include "plan/builder.hpp"

namespace ingot {
namespace {

struct BertShape {
  explicit BertShape(const JsonField& config)
      : is_roberta(config["model_type"].string() != "bert"),
        vocabulary(config["vocab_size"].integer(1, 1 << 23)),
        width(config["hidden_size"].integer(1, 1 << 14)),
        inner_width(config["intermediate_size"].integer(1, 1 << 17)),
        layers(config["num_hidden_layers"].integer(1, 1024)),
        heads(config["num_attention_heads"].integer(1, 1024)),
        positions(config["max_position_embeddings"].integer(2, 1 << 16)),
        types(config.integer("type_vocab_size", 1, 16).value_or(2)),
        epsilon(static_cast<float>(config.number("layer_norm_eps", 0, 1).value_or(1e-12))) {
    if (width % heads != 0)
      config.refuse(ErrorCode::bad_checkpoint, "num_attention_heads", "it must divide hidden_size");
    for (const char* key : {"is_decoder", "add_cross_attention", "auto_map", "pruned_heads"}) {
      if (config.enabled(key))
        config.refuse(ErrorCode::unsupported, key, "only the plain encoder is supported");
    }
    if (config["position_embedding_type"].string_or("absolute") != "absolute")
      config.refuse(ErrorCode::unsupported, "position_embedding_type", "only \"absolute\" is supported");
    const std::string name = config["hidden_act"].string_or("gelu");
    if (name != "gelu" && name != "gelu_new" && name != "gelu_pytorch_tanh")
      config.refuse(ErrorCode::unsupported, "hidden_act", "only GELU is supported");
    activation = name == "gelu" ? Activation::gelu_erf : Activation::gelu_tanh;
  }

  bool is_roberta;
  int vocabulary;
  int width;
  int inner_width;
  int layers;
  int heads;
  int positions;
  int types;
  float epsilon;
  Activation activation;
};

/// Binds the weights as it writes the ops that read them.
class BertWriter {
 public:
  /// `root` starts the names of the encoder's tensors.
  BertWriter(const BertShape& shape, Binder& binder, std::string root)
      : shape_(shape), binder_(binder), root_(std::move(root)) {}

  Plan write(const SentenceSettings& settings) {
    const Projection words = binder_.projection(
        root_ + "embeddings.word_embeddings", {shape_.vocabulary, shape_.width}, {.role = Role::vocabulary});
    Value x = b_.image_rows(b_.embed(words.weight), {.adds = true});
    x = norm(x, root_ + "embeddings.LayerNorm");
    for (int index = 0; index < shape_.layers; ++index) {
      const std::string layer = fmt::format("{}encoder.layer.{}.", root_, index);
      x = b_.add(x, attention(x, layer));
      if (index + 1 == shape_.layers) x = b_.to_head(x);
      x = norm(x, layer + "attention.output.LayerNorm");
      x = b_.add(x, feed_forward(x, layer));
      x = norm(x, layer + "output.LayerNorm");
      b_.end_layer();
    }
    Plan plan = b_.finish(settings.scores_pairs ? score(x) : x);
    // The host makes the features, so the tower has no ops. It only tells the device their width.
    plan.tower = Tower{.shape = {.pixels = 1, .block = 1},
                       .graph = Graph{.widths = {shape_.width}, .inputs = {0}, .outputs = {0}}};
    return plan;
  }

 private:
  Projection dense(const std::string& module, int outputs, int inputs, Role role = Role::plain) {
    return binder_.projection(module, {outputs, inputs}, {.bias = true, .role = role});
  }

  Value norm(Value x, const std::string& module) {
    return b_.map(bind_layer_norm(binder_, module, shape_.width, shape_.epsilon), x);
  }

  Value attention(Value x, const std::string& layer) {
    const int width = shape_.width;
    const int head_size = width / shape_.heads;
    std::vector<Projection> parts;
    for (const char* part : {"query", "key", "value"})
      parts.push_back(dense(layer + "attention.self." + part, width, width));
    const Value mixed =
        b_.attention(b_.linear(x, std::move(parts)), {.heads = shape_.heads,
                                                      .kv_heads = shape_.heads,
                                                      .head_size = head_size,
                                                      .scale = 1 / std::sqrt(static_cast<float>(head_size)),
                                                      .sees_image = true});
    return b_.linear(mixed, {dense(layer + "attention.output.dense", width, width)});
  }

  Value feed_forward(Value x, const std::string& layer) {
    x = b_.linear(x, {dense(layer + "intermediate.dense", shape_.inner_width, shape_.width)});
    x = b_.map(op::Activate{shape_.activation}, x);
    return b_.linear(x, {dense(layer + "output.dense", shape_.width, shape_.inner_width)});
  }

  /// A soft cap of 1 is tanh. Like a router's, these matrices are small and sensitive.
  Value score(Value x) {
    const std::string pooler = shape_.is_roberta ? "classifier.dense" : root_ + "pooler.dense";
    const std::string classifier = shape_.is_roberta ? "classifier.out_proj" : "classifier";
    x = b_.linear(x, {dense(pooler, shape_.width, shape_.width, Role::router)}, /*soft_cap=*/1);
    return b_.linear(x, {dense(classifier, 1, shape_.width, Role::router)});
  }

  const BertShape& shape_;
  Binder& binder_;
  std::string root_;
  PlanBuilder b_;
};

}  // namespace

ModelDefinition open_bert(const Checkpoint& checkpoint, WeightSource& source, QuantizeTo target) {
  const JsonField config = checkpoint.config();
  const BertShape shape(config);
  EncoderDefinition encoder{.width = shape.width};
  if (shape.is_roberta)
    encoder.padding_token = config.integer("pad_token_id", 0, shape.positions - 2).value_or(1);
  encoder.settings = read_sentence_settings(
      checkpoint, shape.positions - encoder.padding_token.value_or(-1) - 1, /*is_decoder=*/false);

  Binder binder(source, target, /*nested=*/false);
  std::string root = shape.is_roberta ? "roberta." : "bert.";
  if (!binder.has(root + "embeddings.word_embeddings.weight")) root.clear();
  const auto table = [&](const char* module, int rows) {
    const std::string name = root + module + ".weight";
    return binder.adopt_vector(name, {rows, shape.width}, binder.stored_matrix(name, {rows, shape.width}));
  };
  encoder.positions = table("embeddings.position_embeddings", shape.positions);
  encoder.types = table("embeddings.token_type_embeddings", shape.types);
  Plan plan = BertWriter(shape, binder, root).write(encoder.settings);
  // The heads of pretraining, and buffers that older versions of transformers saved.
  for (const char* part : {"cls.", "lm_head."}) source.ignore(part);
  for (const char* part : {"pooler.", "embeddings.position_ids", "embeddings.token_type_ids"})
    source.ignore(root + part);

  const std::string layer = fmt::format("bidirectional attention, {} heads of {}; MLP of {}", shape.heads,
                                        shape.width / shape.heads, shape.inner_width);
  return {.parameters = binder.parameters(),
          .hidden_size = shape.width,
          .vocabulary_size = shape.vocabulary,
          .context_tokens = encoder.settings.most_tokens,
          .layers = std::vector(shape.layers, layer),
          .plan = std::move(plan),
          .encoder = std::move(encoder)};
}

}  // namespace ingot
