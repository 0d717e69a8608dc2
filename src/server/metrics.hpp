#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "ingot/model.hpp"

namespace ingot::server {

/// Any thread may call it.
class Histogram {
 public:
  void observe(double seconds);
  /// `label` is empty, or such as `model="a"`.
  std::string render(std::string_view name, const std::string& label) const;

 private:
  static constexpr std::array bounds{0.01, 0.025, 0.05, 0.1,  0.25, 0.5,  1.0,
                                     2.5,  5.0,   10.0, 30.0, 60.0, 300.0};

  mutable std::mutex mutex_;
  std::array<int64_t, bounds.size()> at_most_{};
  int64_t count_ = 0;
  double sum_ = 0;
};

/// Of one model's requests.
struct Latencies {
  Histogram first_token;
  Histogram completion;
};

struct ModelFigures {
  std::string name;
  bool is_loaded = false;
  ModelStats stats;
  const Latencies* latencies = nullptr;
};

/// What the server counts beside the models' own figures. Any thread may call it.
class Metrics {
 public:
  void count_response(int status);

  /// In Prometheus' text format. If there are several models, their series have the label `model`.
  std::string render(std::span<const ModelFigures> models) const;

 private:
  mutable std::mutex mutex_;
  std::map<int, int64_t> responses_;
};

}  // namespace ingot::server
