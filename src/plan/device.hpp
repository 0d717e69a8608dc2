// The seam between the runtime and the hardware.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ingot/progress.hpp"
#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// The largest batch that an executable must take. Scratch is sized from these.
struct StepLimits {
  int rows = 0;
  int segments = 0;  // at most `rows`
  int readouts = 0;  // at least `segments`, at most `rows`
};

struct CompileOptions {
  StepLimits limits;
  int context_tokens = 0;  // positions stay below this
  bool int8_cache = false;
  int state_slots = 0;   // for recurrent state; `footprint` does not count them
  int image_tokens = 0;  // the most of one picture, if the plan has a tower
};

struct PageShape {
  int tokens = 0;
  int64_t bytes = 0;  // over all layers of the group
};

/// The memory that a compiled plan takes.
struct Footprint {
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  std::vector<PageShape> pages;  // for each cache group
  int64_t state_bytes = 0;       // of one state slot; 0 if the plan has no recurrent state
  int64_t host_bytes = 0;        // beside the others, for the experts that are placed on the CPU
};

/// When a device has the CPU run experts. In the last two cases it follows `op::Experts::on_cpu`.
enum class CpuExperts : uint8_t {
  never,
  always,
  if_asked,  // Its bits must not depend on how much memory happens to be free.
  if_needed,
};

/// What drafted tokens add to a step, in parts of the time that a dense model takes for one row.
struct DraftCosts {
  double row = 0;   // for each
  double step = 0;  // for having any: the host cannot run ahead, and the step is no plain decode
};

/// As the group of a `CacheCell`: the slots of recurrent state.
constexpr int32_t kStateGroup = -1;

/// A page of a cache group, or a state slot, in all its layers.
struct CacheCell {
  int32_t group = 0;
  int32_t id = 0;  // a `PageId` or a `StateId`
};

using Ticket = uint64_t;

/// A plan with its weights, caches and scratch on a device. It is compiled, run and destroyed on one thread.
/// It outlives a lack of memory, which is `std::bad_alloc` or `ErrorCode::out_of_memory`. After a step has
/// thrown anything else it is of no further use.
class Executable {
 public:
  virtual ~Executable() = default;

  /// How many tickets may be outstanding. Where it is 1, `submit` may do all the work.
  virtual int depth() const = 0;
  /// Starts a step, which runs after those submitted before it. `batch` is not used after this returns.
  /// If it throws for lack of memory there is no ticket, and what the caches hold is undefined, but later
  /// steps can run.
  virtual Ticket submit(const Batch& batch) = 0;
  /// Tickets are waited for in order. It uses up the ticket even if it throws, which leaves the caches as
  /// `submit` would.
  virtual StepResult wait(Ticket ticket) = 0;
  /// Runs one layer of the tower. A picture's stages come in order, and steps may run between them; stage 0
  /// abandons any earlier picture. The last stage returns the features, and the others nothing.
  virtual Features encode(const Picture& picture, int stage);
  /// Copies a cell that has been written to the host, in a layout of the device's own. `bytes` has the size
  /// that `Footprint` gives. No step is in flight.
  virtual void save(const CacheCell& cell, std::span<std::byte> bytes);
  /// The reverse, into any cell of that group, in any executable of the same plan and type of cache. If it
  /// throws, it leaves the caches as `submit` would.
  virtual void restore(const CacheCell& cell, std::span<const std::byte> bytes);
};

class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cpu (avx2, 2 threads)".
  virtual std::string name() const = 0;
  /// Two devices of one build for which this is equal compute the same values.
  virtual std::string arithmetic() const { return name(); }
  virtual int64_t free_bytes() const = 0;
  /// Bytes a second, measured now.
  virtual double measure_bandwidth() const = 0;
  /// The batch sizes at which this device runs well.
  virtual StepLimits preferred_limits() const = 0;
  /// The default suits a device whose arithmetic keeps up with its memory for only a few rows.
  virtual DraftCosts draft_costs(bool quantized) const { return {.row = quantized ? 0.25 : 0.15}; }
  virtual CpuExperts cpu_experts() const { return CpuExperts::never; }
  /// What multiplies by this matrix, in a few words. A slow path says so.
  virtual std::string kernel_for(const Weight& weight) const = 0;
  /// How decoding rows attend, if that depends on the machine. It may run a small case to find out.
  virtual std::string attention_for(const Plan& /*plan*/, bool /*int8_cache*/) const { return {}; }

  /// Reads no weight. Throws `ErrorCode::unsupported`, with the reason, if the plan cannot run here.
  virtual Footprint footprint(const Plan& plan, const CompileOptions& options) const = 0;
  /// `pages` is the size of each group's pool, the null page included. The result does not refer to `plan`.
  virtual std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                              const std::vector<int>& pages,
                                              const Monitor& monitor) const = 0;
};

}  // namespace ingot
