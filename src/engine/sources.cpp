#include "engine/sources.hpp"

#include "base/fail.hpp"
#include "engine/fitting.hpp"
#include "hub/pending_snapshot.hpp"

namespace ingot {
namespace {

std::vector<PendingSnapshot*> pending_of(const Sources& sources) {
  std::vector<PendingSnapshot*> pending{sources.model.pending(),
                                        sources.draft ? sources.draft->pending() : nullptr};
  std::erase(pending, nullptr);
  return pending;
}

}  // namespace

Sources::Sources(std::string_view name, const HubOptions& hub, const LoadOptions& options,
                 const Monitor& monitor)
    : model(name, hub, monitor) {
  if (!options.draft.empty()) draft.emplace(options.draft.string(), hub, monitor);
}

Checkpoints Sources::open() const {
  return {model.open(), draft ? draft->open() : nullptr};
}

void Sources::check_before_download(const Machine& machine, const LoadOptions& options) const {
  const std::vector<PendingSnapshot*> pending = pending_of(*this);
  if (pending.empty()) return;
  try {
    const Checkpoints checkpoints = open();
    const OpenedModel opened = open_within(machine, checkpoints, options, {});
    check_context(opened.definition, options);
    with_suggestions(machine, checkpoints, options,
                     [&] { plan_beside_draft(*machine.device, opened, checkpoints, options); });
    load_text(*checkpoints.model, opened.definition, options);
  } catch (const Error& error) {
    if (!is_about_the_model(error)) throw;
    std::string cause = error.what();
    // The id says as much as the snapshot's long path.
    const std::string folder = pending[0]->folder().string() + "/";
    if (cause.starts_with(folder)) cause.erase(0, folder.size());
    fail(error.code(), "the weights of {} were not downloaded: {}", pending[0]->id().to_string(), cause);
  }
}

void Sources::describe_download(Inspection& inspection) const {
  for (PendingSnapshot* snapshot : pending_of(*this)) {
    inspection.download_bytes += snapshot->bytes_to_download();
    try {
      snapshot->check_space();
    } catch (const Error& error) {
      inspection.obstacles.emplace_back(error.what());
    }
  }
}

}  // namespace ingot
