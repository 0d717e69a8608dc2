#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "ingot/model.hpp"

namespace ingot::server {

/// What the server counts beside the model's own statistics. Any thread may call it.
class Metrics {
 public:
  void count_response(int status);
  void observe_first_token(double seconds);
  void observe_completion(double seconds);

  /// In Prometheus' text format.
  std::string render(const ModelStats& stats) const;

 private:
  struct Histogram {
    static constexpr std::array bounds{0.01, 0.025, 0.05, 0.1,  0.25, 0.5,  1.0,
                                       2.5,  5.0,   10.0, 30.0, 60.0, 300.0};
    std::array<int64_t, bounds.size()> at_most{};
    int64_t count = 0;
    double sum = 0;

    void observe(double seconds);
    std::string render(std::string_view name, std::string_view help) const;
  };

  mutable std::mutex mutex_;
  std::map<int, int64_t> responses_;
  Histogram first_token_;
  Histogram completion_;
};

}  // namespace ingot::server
