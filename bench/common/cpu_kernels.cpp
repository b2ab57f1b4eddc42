#include <map>
#include <mutex>

#include "bench/common/kernels.hpp"
#include "convoy/convoy.hpp"

const convoy::Kernels& convoy::dev::all_cpu_kernels() {
  static std::mutex mutex;
  static std::map<const Kernels*, Kernels> lists;  // Tests change CONVOY_CPU_ISA, and with it the forward list.
  const Kernels& forward = cpu_kernels<float, Half, BFloat16, std::int8_t, E4M3, E5M2>();
  const std::scoped_lock lock(mutex);
  if (const auto known = lists.find(&forward); known != lists.end()) return known->second;
  const Kernels all = forward.with(cpu_kernels<Pass::backward_data, float, Half, BFloat16, std::int8_t, E4M3, E5M2>())
                          .with(cpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return lists.emplace(&forward, all).first->second;
}
