#include "model/layers/rope.hpp"

#include "support/expect_error.hpp"

namespace ingot {
namespace {

RopeSettings rope_of(const char* config) {
  return read_rope(JsonField::parse(config, "config.json"), 16, 32768);
}

TEST(Rope, MatchesTransformers) {
  struct Case {
    const char* config;
    int context_tokens;
    Rope rope;  // from LlamaRotaryEmbedding in transformers 5.17
  };
  const std::vector<Case> cases = {
      {"{}", 32768, {{1.0F, 0.31622776F, 0.1F, 0.03162278F, 0.01F, 0.0031622779F, 0.001F, 0.0003162278F}}},
      {R"({"rope_theta": 500000, "rope_scaling": null})",
       32768,
       {{1.0F, 0.19392276F, 0.03760603F, 0.007292665F, 0.0014142134F, 0.0002742482F, 5.3182957e-05F,
         1.0313385e-05F}}},
      {R"({"rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 3}})",
       32768,
       {{0.33333334F, 0.05927598F, 0.010540926F, 0.0018744711F, 0.00033333336F, 5.927598e-05F, 1.0540924e-05F,
         1.8744712e-06F}}},
      {R"({"rope_parameters": {"rope_type": "llama3", "rope_theta": 500000, "factor": 8, "low_freq_factor": 1,
           "high_freq_factor": 4, "original_max_position_embeddings": 8192}})",
       32768,
       {{1.0F, 0.19392276F, 0.03760603F, 0.007292665F, 0.000524846F, 3.4281024e-05F, 6.6478697e-06F,
         1.2891732e-06F}}},
      {R"({"rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4}})",
       131072,
       {{1.0F, 0.17782794F, 0.03162278F, 0.00421756F, 0.0005F, 4.4456985e-05F, 7.905694e-06F, 1.4058534e-06F},
        1.13862944F}},
      {R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 150000, "factor": 32, "truncate": false,
           "original_max_position_embeddings": 4096}})",
       131072,
       {{1.0F, 0.225418F, 0.050813273F, 0.0067949593F, 0.00045648392F, 1.8188337e-05F, 4.0999785e-06F,
         9.2420896e-07F},
        1.34657359F}},
      {R"({"rope_scaling": {"rope_type": "yarn", "factor": 40, "mscale": 1, "mscale_all_dim": 0.7,
           "beta_fast": 16, "beta_slow": 2, "original_max_position_embeddings": 512}})",
       32768,
       {{1.0F, 0.31622776F, 0.067499995F, 0.0110679725F, 0.00025F, 7.905695e-05F, 2.5e-05F, 7.9056945e-06F},
        1.08795461F}},
      {R"({"rope_scaling": {"rope_type": "yarn", "factor": null, "attention_factor": 1.25,
           "original_max_position_embeddings": 2048}})",
       32768,
       {{1.0F, 0.31622776F, 0.1F, 0.024211189F, 0.0053125F, 0.0009388012F, 6.25e-05F, 1.9764237e-05F},
        1.25F}}};
  for (const Case& expected : cases) {
    SCOPED_TRACE(expected.config);
    const RopeSettings settings = rope_of(expected.config);
    const Rope& rope = settings.rope;
    EXPECT_EQ(settings.context_tokens, expected.context_tokens);
    EXPECT_FLOAT_EQ(rope.magnitude, expected.rope.magnitude);
    ASSERT_EQ(rope.frequencies.size(), 8);
    for (size_t i = 0; i < 8; ++i) EXPECT_FLOAT_EQ(rope.frequencies[i], expected.rope.frequencies[i]);
  }
}

TEST(Rope, RefusesWhatItCannotCompute) {
  using enum ErrorCode;
  EXPECT_ERROR(rope_of(R"({"rope_scaling": {"type": "dynamic", "factor": 2}})"), unsupported, "dynamic");
  EXPECT_ERROR(rope_of(R"({"rope_parameters": {"mrope_section": [2, 3, 3]}})"), unsupported, "mrope_section");
  EXPECT_ERROR(rope_of(R"({"partial_rotary_factor": 0.5})"), unsupported, "partial_rotary_factor");
  EXPECT_ERROR(rope_of(R"({"rope_scaling": {"type": "yarn"}})"), bad_checkpoint,
               "rope_scaling.factor is missing");
  EXPECT_ERROR(rope_of(R"({"rope_scaling": {"type": "linear", "factor": 0}})"), bad_checkpoint,
               "factor is 0");
  EXPECT_ERROR(rope_of(R"({"rope_scaling": "yarn"})"), bad_checkpoint, "rope_scaling");
  EXPECT_ERROR(rope_of(R"({"rope_theta": -1})"), bad_checkpoint, "rope_theta");
}

}  // namespace
}  // namespace ingot
