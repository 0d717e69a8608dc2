#include "base/thread_priority.hpp"

#include <utility>

#ifdef __APPLE__
#include <pthread/qos.h>
#else
#include <sys/resource.h>
#include <unistd.h>
#endif

namespace ingot {

void lower_thread_priority() noexcept {
  thread_local bool lowered = false;
  if (std::exchange(lowered, true)) return;
#ifdef __APPLE__
  pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0);
#else
  constexpr int kNiceness = 10;
  // On Linux each thread has its own: 0 names this one, and the process's id its first.
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()) + kNiceness);
#endif
}

}  // namespace ingot
