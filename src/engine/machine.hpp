#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/system.hpp"
#include "engine/devices.hpp"
#include "ingot/engine.hpp"
#include "runtime/disk/entry_folder.hpp"
#include "runtime/memory/budget.hpp"

namespace ingot {

/// What copies of an engine share, and its models keep alive.
class Machine {
 public:
  Machine(OpenedDevice opened, int64_t memory_bytes, const FreeMemory& free = free_memory());

  /// Whether models go easy on the budget, as it holds memory that other programs use.
  bool spares_desktop() const { return idle_bytes_.has_value(); }
  /// Then a model gets the `needed_bytes` that it is of use with, and half of what is idle beyond those.
  int64_t sparing_bytes(int64_t needed_bytes) const;

  /// The part of the budget that a model should leave to requests, which lie in the same memory.
  int64_t spare_bytes() const;
  /// As `Engine::spare_host_bytes`.
  int64_t spare_host_bytes() const;
  /// Such as ", which is what ulimit -v leaves". Empty unless a limit on the process set the budget.
  const std::string& budget_cause() const { return budget_cause_; }

  /// Tells `monitor` if the device or the budget is less than the engine's options lead one to expect.
  void note_shortfalls(const Monitor& monitor) const;
  /// The same for a model that was asked for with `request`, and got `plan`.
  void note_shortfalls(const MemoryRequest& request, const MemoryPlan& plan, const Monitor& monitor) const;

  std::unique_ptr<Device> device;
  Budget budget;
  std::shared_ptr<const EntryFolder> cache_folder;  // null unless prefixes are kept on disk

 private:
  bool uses_host_memory_;
  std::string unused_gpu_;
  int64_t asked_bytes_;
  int64_t granted_bytes_;
  int64_t first_free_bytes_;           // of the host, before any model
  std::optional<int64_t> idle_bytes_;  // likewise
  std::string budget_cause_;
};

}  // namespace ingot
