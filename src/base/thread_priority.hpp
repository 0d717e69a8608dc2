#pragma once

namespace ingot {

/// From now on, the calling thread gets about a tenth of a core that another thread wants too. It is for work
/// that one request needs, which would otherwise slow the steps of all. A system may ignore it.
void lower_thread_priority() noexcept;

}  // namespace ingot
