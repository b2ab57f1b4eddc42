// What a kernel family is, and how several are named together.
#pragma once

#include <type_traits>

#include "convoy/core/kernels.hpp"
#include "convoy/gpu/arch/target.cuh"

namespace convoy {
namespace detail {

template <class Family, class = void>
struct NhwcPart {
  using Type = Family;
};

template <class Family>
struct NhwcPart<Family, std::void_t<typename Family::Nhwc>> {
  using Type = typename Family::Nhwc;
};

/// What a typed call needs of the chosen families.
template <class Chosen, Layout X, Layout Y>
using PartFor =
    std::conditional_t<with_rank(X, 2) == NHWC && with_rank(Y, 2) == NHWC, typename NhwcPart<Chosen>::Type, Chosen>;

/// This is a function of its own so that convoy::kernels can compile each family in a separate file.
template <class Family, Pass P, class T, class Functor = NoFunctor>
void add_family(Kernels::Algorithms& list) {
  Family::template add_to<P, T, Functor>(list);
}

}  // namespace detail

inline namespace {

/// The kernel families that a call compiles, as in conv2d<Families<family::FewChannel>>(...). The general kernel is
/// always added, so every problem still runs. A family's add_to() appends its candidates for one pass and type.
/// Its `Nhwc`, if it has one, leaves out the kernels for other layouts.
template <class... Family>
struct Families {
  using Nhwc = Families<typename detail::NhwcPart<Family>::Type...>;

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
