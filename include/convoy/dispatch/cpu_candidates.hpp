// The CPU's candidate lists: one for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "convoy/core/kernels.hpp"
#include "convoy/cpu/backend.hpp"
#include "convoy/cpu/direct.hpp"
#include "convoy/cpu/full_filter.hpp"
#include "convoy/cpu/tiled.hpp"

namespace convoy::detail {

template <class T, class Functor>
void add_cpu_algorithms(Kernels::Algorithms& list, cpu::InstructionSet set) {
  if constexpr (!std::is_integral_v<T>) {
    for (const Algorithm* algorithm : list) {
      if (algorithm->info().operand == data_type_of<T>) return;
    }
    struct Names {
      cpu::ShapeKind kind;
      const char* with_fp32_sums;
      const char* with_fp16_sums;
    };
    for (const Names& names : {Names{cpu::ShapeKind::pointwise, "cpu_pointwise", "cpu_pointwise_fp16"},
                               Names{cpu::ShapeKind::few_channel, "cpu_few_channel", "cpu_few_channel_fp16"},
                               Names{cpu::ShapeKind::depthwise, "cpu_depthwise", "cpu_depthwise_fp16"},
                               Names{cpu::ShapeKind::general, "cpu_implicit_gemm", "cpu_implicit_gemm_fp16"}}) {
      list.push_back(new cpu::Tiled<T, Functor>(names.with_fp32_sums, names.kind, set, false));
      if (std::is_same_v<T, Half>)
        list.push_back(new cpu::Tiled<T, Functor>(names.with_fp16_sums, names.kind, set, true));
    }
    list.push_back(new cpu::FullFilter<T, Functor>(set));
  }
  add_algorithms<cpu::Direct<T, Functor>>(list);
}

/// The lists are never destroyed, so they can be used while the program exits.
template <class Functor, class... Operands>
const Kernels& cpu_candidates() {
  static const auto lists = [] {
    std::array<const Kernels*, cpu::kInstructionSets.size()> made{};
    for (std::size_t i = 0; i < made.size(); ++i) {
      const cpu::InstructionSet set = cpu::kInstructionSets[i].set;
      if (!cpu::is_available(set)) continue;
      Kernels::Algorithms list;
      (add_cpu_algorithms<Operands, Functor>(list, set), ...);
      made[i] = new Kernels(new cpu::CpuBackend(set), std::move(list));
    }
    return made;
  }();
  // A bad CONVOY_CPU_ISA gives the scalar list here, and is refused when the back end is asked for its device.
  return *lists[static_cast<std::size_t>(*cpu::instruction_set_in_force())];
}

}  // namespace convoy::detail
