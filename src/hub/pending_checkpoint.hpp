#pragma once

#include <memory>

#include "checkpoint/checkpoint.hpp"
#include "hub/pending_snapshot.hpp"

namespace ingot {

/// A model whose weights are still on the hub. Each small file is fetched when a part needs it, so a model of
/// an unknown family costs its config alone. One thread at a time may use it.
std::unique_ptr<Checkpoint> open_pending_checkpoint(std::shared_ptr<PendingSnapshot> snapshot);

}  // namespace ingot
