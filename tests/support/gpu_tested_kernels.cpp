#include <algorithm>
#include <cstdint>
#include <string_view>

#include "bench/common/kernels.hpp"
#include "tests/support/tested_kernels.hpp"

namespace convoy::test {
namespace {

/// An added kernel replaces the one with its name and pass. Any other goes before the general kernel of its pass.
template <class T>
const Kernels& tested() {
  static const Kernels kernels = [] {
    const Kernels& usual = dev::all_gpu_kernels(data_type_of<T>);
    Kernels::Algorithms list = usual.algorithms();
    for (const detail::Algorithm* added : added_for_tests<T>()) {
      const auto place = std::find_if(list.begin(), list.end(), [&](const detail::Algorithm* other) {
        const detail::AlgorithmInfo info = other->info();
        return info.pass == added->info().pass &&
               (info.role == detail::Role::general || std::string_view(info.name) == added->info().name);
      });
      if ((*place)->info().role == detail::Role::general) {
        list.insert(place, added);
      } else {
        *place = added;
      }
    }
    const detail::Passes* const passes = usual.passes(data_type_of<T>);
    return Kernels(&usual.backend(), list, {passes, passes, passes, passes});
  }();
  return kernels;
}

}  // namespace

const Kernels& tested_gpu_kernels(DataType input) {
  switch (input) {
    case DataType::fp32: return tested<float>();
    case DataType::fp16: return tested<Half>();
    case DataType::bf16: return tested<BFloat16>();
    case DataType::e4m3:
    case DataType::e5m2: return dev::all_gpu_kernels(input);
    default: return tested<std::int8_t>();
  }
}

}  // namespace convoy::test
