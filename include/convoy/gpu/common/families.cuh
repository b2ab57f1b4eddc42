// What a kernel family is, and how several are named together.
#pragma once

#include <type_traits>

#include "convoy/core/kernels.hpp"
#include "convoy/gpu/arch/target.cuh"

namespace convoy {
namespace detail {

template <class Family, bool OnlyNhwc, bool Only2d, class = void>
struct NeededPart {
  using Type = Family;
};

template <class Family, bool OnlyNhwc, bool Only2d>
struct NeededPart<Family, OnlyNhwc, Only2d, std::void_t<typename Family::template Part<OnlyNhwc, Only2d>>> {
  using Type = typename Family::template Part<OnlyNhwc, Only2d>;
};

/// What a typed call needs of the chosen families. A 1-D problem runs as a 2-D one.
template <class Chosen, Layout X, Layout Y>
using PartFor = typename NeededPart<Chosen, with_rank(X, 2) == NHWC && with_rank(Y, 2) == NHWC, kRankOf<X> != 3>::Type;

/// This is a function of its own so that convoy::kernels can compile each family in a separate file.
template <class Family, Pass P, class T, class Functor = NoFunctor>
void add_family(Kernels::Algorithms& list) {
  Family::template add_to<P, T, Functor>(list);
}

}  // namespace detail

inline namespace {

/// The kernel families that a call compiles, as in conv2d<Families<family::FewChannel>>(...). The general kernel is
/// always added, so every problem still runs. A family's add_to() appends its candidates for one pass and type.
/// Its `Part`, if it has one, leaves out the kernels for layouts or for a rank that a typed call cannot have.
template <class... Family>
struct Families {
  template <bool OnlyNhwc, bool Only2d>
  using Part = Families<typename detail::NeededPart<Family, OnlyNhwc, Only2d>::Type...>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    (detail::add_family<Family, P, T, Functor>(list), ...);
  }
};

namespace family {

/// The general kernel alone.
using Direct = Families<>;

}  // namespace family
}  // namespace
}  // namespace convoy
