#include "model/adapters.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/views.hpp"

namespace ingot {
namespace {

constexpr size_t kMostAdapters = 4096;

/// Trainers and checkpoints put the decoder under different roots.
std::string within_decoder(std::string_view module) {
  for (bool found = true; found;) {
    found = false;
    for (const std::string_view root : {"model.", "language_model.", "text_model.", "backbone."}) {
      if (!module.starts_with(root)) continue;
      module.remove_prefix(root.size());
      found = true;
    }
  }
  return std::string(module);
}

/// Runs `work`, and puts the adapter's name before any error.
template <class Work>
auto for_adapter(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), "adapter {}: {}", printable(name), error.what());
  }
}

std::string trained_on(const std::string& base) {
  return base.empty() ? "" : ", trained on " + printable(base);
}

std::vector<float> read_finite(const Weight& weight, int first, int count) {
  std::vector<float> values(int64_t{count} * weight.columns());
  read_floats(weight, first, count, values.data());
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    fail(ErrorCode::bad_checkpoint, "tensor {} has a value that is not finite", printable(weight.name()));
  return values;
}

/// Throws unless these rows of the two differ by no more than their formats explain.
void check_same_rows(const Weight& copy, const Weight& base, int first, int count) {
  constexpr int kRows = 64;
  constexpr double kNegligible = 1e-8;  // as the square of a value
  const double tolerance = base.format().quantized() ? 0.6 : 0.01;
  const int columns = base.columns();
  for (int top = first; top < first + count; top += kRows) {
    const int rows = std::min(kRows, first + count - top);
    const std::vector<float> theirs = read_finite(copy, top, rows);
    const std::vector<float> ours = read_finite(base, top, rows);
    for (int64_t row = 0; row < rows; ++row) {
      double error = 0;
      double size = 0;
      for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
        error += (theirs[i] - ours[i]) * (theirs[i] - ours[i]);
        size += ours[i] * ours[i];
      }
      if (error <= tolerance * tolerance * size + kNegligible * columns) continue;
      fail(ErrorCode::unsupported, "tensor {} differs from the model's own in row {}, and is not applied",
           printable(copy.name()), top + row);
    }
  }
}

/// `factor * scale`, which calls `check(first, count)` for the rows that are read. It keeps its type where
/// that rounds nothing.
template <class Check>
WeightPtr scaled_factor(const std::string& adapter, const WeightPtr& factor, float scale,
                        const Check& check) {
  const FloatType stored = factor->format().type;
  int exponent = 0;
  const bool exact = scale == 1 || (stored == FloatType::bf16 && std::frexp(scale, &exponent) == 0.5F);
  const auto read = [=](int first, int count) {
    check(first, count);
    std::vector<float> values = read_finite(*factor, first, count);
    for (float& value : values) value *= scale;
    return values;
  };
  return computed_rows(
      factor->name(), factor->rows(), factor->columns(), exact ? stored : FloatType::f32,
      [=](int first, int count) { return for_adapter(adapter, [&] { return read(first, count); }); });
}

LowRank fitted(int index, const std::string& adapter, const std::string& base_name,
               const StoredUpdate& stored, const Shape& shape, const WeightPtr& base) {
  if (const Shape own{stored.up->rows(), stored.down->columns()}; own != shape) {
    fail(ErrorCode::unsupported,
         "its update to {} has shape {}, but the model's matrix has {}; it is for another base model{}",
         printable(stored.module), describe(own), describe(shape), trained_on(base_name));
  }
  if (stored.down->rows() > kMostRank) {
    fail(ErrorCode::unsupported, "its update to {} has a rank of {}, but the limit is {}",
         printable(stored.module), stored.down->rows(), kMostRank);
  }
  const WeightPtr copy = base && !base->placeholder_spread() ? stored.base : nullptr;
  const auto check_base = [copy, base](int first, int count) {
    if (copy) check_same_rows(*copy, *base, first, count);
  };
  return {index, scaled_factor(adapter, stored.down, 1, [](int /*first*/, int /*count*/) {}),
          scaled_factor(adapter, stored.up, stored.scale, check_base)};
}

LowRank made_up(int index, const Adapter& adapter, const std::string& module, const Shape& shape) {
  const std::string name = fmt::format("{}.{}", adapter.name, module);
  return {
      index, random_weight(name + ".down", adapter.random_rank, static_cast<int>(shape[1]), {}, {}),
      random_weight(name + ".up", static_cast<int>(shape[0]), adapter.random_rank, {}, {.spread = 1e-4F})};
}

/// The `down` of each update that a device applies.
std::set<const Weight*> applied_in(const Plan& plan) {
  std::set<const Weight*> applied;
  const auto add = [&](const Projection& projection) {
    for (const LowRank& update : projection.updates) applied.insert(update.down.get());
  };
  for (const op::Linear* linear : plan.ops<op::Linear>()) std::ranges::for_each(linear->parts, add);
  for (const op::GatedLinear* gated : plan.ops<op::GatedLinear>()) {
    add(gated->gate);
    add(gated->up);
  }
  return applied;
}

[[noreturn]] void refuse_update(const std::string& module, std::string_view part) {
  fail(ErrorCode::unsupported, "it updates {}, but updates to {} are not supported", printable(module), part);
}

/// Throws if its name shows that a module is none of the decoder's projections.
void check_module(const std::string& module) {
  const auto has = [&](auto... parts) { return ((module.find(parts) != std::string::npos) || ...); };
  if (has("vision", "visual.", "audio", "multi_modal", "connector.")) refuse_update(module, "a tower");
  if (has("embed_tokens", "embeddings")) refuse_update(module, "an embedding");
  if (has(".experts", ".switch_")) refuse_update(module, "routed experts");
  if (has("kv_b_proj")) refuse_update(module, "the matrix that latent attention absorbs");
  if (has("mtp.")) refuse_update(module, "a draft layer");
}

void check_origin(const Adapter& adapter) {
  if (adapter.random_rank < 0 || adapter.random_rank > kMostRank)
    fail(ErrorCode::invalid_argument, "a rank must be from 1 to {}, not {}", kMostRank, adapter.random_rank);
  if (adapter.folder.empty() == (adapter.random_rank == 0))
    fail(ErrorCode::invalid_argument, "it needs either a folder or a random rank");
}

}  // namespace

std::string describe(const AppliedAdapter& adapter) {
  const std::string ranks = adapter.least_rank < adapter.most_rank
                                ? fmt::format("ranks {} to {}", adapter.least_rank, adapter.most_rank)
                                : fmt::format("rank {}", adapter.most_rank);
  return fmt::format("{}: {} on {} projection{}, {}{}", adapter.name, ranks, adapter.projections,
                     adapter.projections == 1 ? "" : "s", format_bytes(adapter.bytes),
                     trained_on(adapter.base));
}

Adapters::Adapters(const std::vector<Adapter>& adapters) {
  if (adapters.size() > kMostAdapters)
    fail(ErrorCode::invalid_argument, "a model may have {} adapters, not {}", kMostAdapters, adapters.size());
  std::set<std::string> names;
  for (const Adapter& adapter : adapters) {
    if (adapter.name.empty()) fail(ErrorCode::invalid_argument, "an adapter has no name");
    if (!names.insert(adapter.name).second)
      fail(ErrorCode::invalid_argument, "two adapters are named {}", printable(adapter.name));
    Source& source = sources_.emplace_back(Source{adapter});
    for_adapter(adapter.name, [&] {
      check_origin(adapter);
      if (adapter.folder.empty()) return;
      const StoredAdapter stored = read_adapter(adapter.folder);
      source.base = stored.base;
      for (const StoredUpdate& update : stored.updates) {
        check_module(update.module);
        if (!source.left.emplace(within_decoder(update.module), update).second)
          fail(ErrorCode::bad_checkpoint, "it updates {} twice", printable(within_decoder(update.module)));
      }
    });
  }
}

std::vector<LowRank> Adapters::take(const std::vector<std::string>& names, const Shape& shape,
                                    const WeightPtr& base) {
  std::vector<LowRank> updates;
  if (shape.size() != 2) return updates;
  for (int index = 0; index < std::ssize(sources_); ++index) {
    Source& source = sources_[index];
    const Adapter& adapter = source.adapter;
    for (const std::string& name : names) {
      const std::string module = within_decoder(name);
      if (adapter.random_rank > 0 && module.starts_with("layers.")) {
        source.taken.push_back({module, made_up(index, adapter, module, shape)});
      } else if (const auto stored = source.left.extract(module)) {
        source.taken.push_back({stored.mapped().module, for_adapter(adapter.name, [&] {
                                  return fitted(index, adapter.name, source.base, stored.mapped(), shape,
                                                base);
                                })});
      } else {
        continue;
      }
      updates.push_back(source.taken.back().update);
      break;
    }
  }
  return updates;
}

void Adapters::skip(const std::string& module) {
  for (Source& source : sources_) source.left.erase(within_decoder(module));
}

std::vector<AppliedAdapter> Adapters::check_applied(const Plan& plan) const {
  const std::set<const Weight*> applied = applied_in(plan);
  std::vector<AppliedAdapter> summaries;
  for (const Source& source : sources_) {
    AppliedAdapter& summary = summaries.emplace_back(AppliedAdapter{source.adapter.name, source.base});
    for_adapter(summary.name, [&] {
      if (!source.left.empty()) {
        fail(ErrorCode::unsupported,
             "it updates {}, but the model has no such projection; it may be for another base model{}",
             printable(source.left.begin()->second.module), trained_on(source.base));
      }
      for (const auto& [module, update] : source.taken) {
        if (!applied.contains(update.down.get())) {
          if (source.adapter.random_rank > 0) continue;
          refuse_update(module, "a router");
        }
        summary.least_rank = std::min(summary.least_rank, update.down->rows());
        summary.most_rank = std::max(summary.most_rank, update.down->rows());
        ++summary.projections;
        for (const WeightPtr& factor : {update.down, update.up})
          summary.bytes += factor->rows() * factor->row_bytes();
      }
    });
  }
  return summaries;
}

}  // namespace ingot
