#include "device/cuda/loaded_program.hpp"

#include "device/cuda/upload.hpp"

namespace ingot::cuda {

LoadedProgram::LoadedProgram(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages,
                             const Monitor& monitor) {
  // The first lowering only counts.
  Layout sizes;
  lower(plan, options, pages, sizes);
  weights = Buffer::on_device(sizes.weights.used());
  scratch = Buffer::on_device(sizes.scratch.used());
  caches = Buffer::on_device(sizes.caches.used());
  Layout layout{Arena(weights.data()), Arena(scratch.data()), Arena(caches.data())};
  program = lower(plan, options, pages, layout);
  upload(layout.contents, monitor);
  copy_to_device(program.device_caches, program.caches.data(), program.caches.size() * sizeof(PagedCache));
}

Footprint footprint_of(const Plan& plan, const CompileOptions& options) {
  Layout sizes;
  const Program program = lower(plan, options, std::vector<int>(plan.groups.size()), sizes);
  Footprint footprint{sizes.weights.used(), sizes.scratch.used(),
                      std::vector<PageShape>(plan.groups.size(), {kPageTokens, 0}), program.state_bytes};
  for (const PagedCache& cache : program.caches) footprint.pages[cache.group].bytes += cache.page_bytes();
  return footprint;
}

}  // namespace ingot::cuda
