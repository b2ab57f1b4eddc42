// The CPU's candidate lists: one for each pass and instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "convoy/core/kernels.hpp"
#include "convoy/cpu/backend.hpp"
#include "convoy/cpu/direct.hpp"
#include "convoy/cpu/filter_gradient.hpp"
#include "convoy/cpu/full_filter.hpp"
#include "convoy/cpu/passes.hpp"
#include "convoy/cpu/tiled.hpp"

namespace convoy::detail {

template <Pass P, class T, class Functor>
void add_cpu_algorithms(Kernels::Algorithms& list, cpu::InstructionSet set) {
  using cpu::Products, cpu::ShapeKind;
  for (const Algorithm* algorithm : list) {
    if (algorithm->info().operand == data_type_of<T>) return;
  }
  if constexpr (P == Pass::backward_filter) {
    for (const ShapeKind kind : {ShapeKind::depthwise, ShapeKind::general})
      list.push_back(new cpu::TiledGradient<T>(kind, set));
  } else if constexpr (!Traits<T>::kIsFp8) {
    for (const ShapeKind kind :
         {ShapeKind::pointwise, ShapeKind::few_channel, ShapeKind::depthwise, ShapeKind::general}) {
      const auto add = [&](Products products) { list.push_back(cpu::Tiled::make<T, Functor>(P, kind, set, products)); };
      add(Products::plain);
      if (std::is_same_v<T, Half>) add(Products::fp16);
      if (std::is_integral_v<T>) add(Products::dot);
    }
  }
  if constexpr (P == Pass::forward && !Traits<T>::kIsFp8) list.push_back(new cpu::FullFilter<T, Functor>(set));
  add_algorithms<cpu::Direct<T, Functor, P>>(list);
}

/// The lists are never destroyed, so they can be used while the program exits.
template <Pass P, class Functor, class... Operands>
const Kernels& cpu_candidates() {
  static const auto lists = [] {
    std::array<const Kernels*, cpu::kInstructionSets.size()> made{};
    for (std::size_t i = 0; i < made.size(); ++i) {
      const cpu::InstructionSet set = cpu::kInstructionSets[i].set;
      if (!cpu::is_available(set)) continue;
      Kernels::Algorithms list;
      (add_cpu_algorithms<P, Operands, Functor>(list, set), ...);
      Kernels::PassesByType passes;
      passes.fill(new auto(cpu::passes_for<Functor>(set)));
      made[i] = new Kernels(new cpu::CpuBackend(set), std::move(list), passes);
    }
    return made;
  }();
  // A bad CONVOY_CPU_ISA gives the scalar list here, and is refused when the back end is asked for its device.
  return *lists[static_cast<std::size_t>(*cpu::instruction_set_in_force())];
}

}  // namespace convoy::detail
