// The portable kernel's main loop. Steps go round the slots of a ring in shared memory: while the warps multiply one,
// the later ones are on their way, and one barrier a step keeps the two apart.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/sm80/portable_loader.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

template <class Tile>
class Ring {
  using Products = typename Tile::Products;
  using Loader = RingLoader<Tile>;
  static constexpr int kSlotBytes = (Tile::kChannels + Tile::kPixels) * Tile::kRowBytes;
  static constexpr int kParts = Tile::kRowBytes / kFullAlignment / Products::kPartGroups;
  static constexpr int kUnrolledParts = Products::kIsQuick ? kParts : 1;  // The others gain nothing by it.
  static constexpr int kAhead = Tile::kSlots - 1;

 public:
  /// Starts on the steps from `first` up to `end`, of which there is at least one.
  CONVOY_DEVICE Ring(Loader& loader, int first, int end, std::uint32_t flip)
      : loader_(loader), step_(first), end_(end), flip_(flip) {
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) {
      if (first + i < end) {
        const auto step = loader.locate(first + i, shared_memory() + i * kSlotBytes);
        loader.start(step);
        loader.land(step);
      }
      commit_copies();
    }
  }

  template <class Sum, int Rows, int Columns>
  CONVOY_DEVICE void sum(Sum (&sums)[Rows][Columns][4]) {
    wait_for_step();
    if constexpr (Products::kIsQuick && CONVOY_ARCH >= 800) {
      sum_with_loads_ahead(sums);
    } else {
#pragma unroll 1
      do {
        const auto later = later_step();
        if (has_later_step()) loader_.start(later);
#pragma unroll kUnrolledParts
        for (int part = 0; part < kParts; ++part) Products::multiply(sums, operands(), part * Products::kPartGroups);
        if (has_later_step()) loader_.land(later);
        advance();
      } while (step_ < end_);
    }
  }

 private:
  /// Each part's fragments are loaded during the part before it, even across the barrier, and the copies are spread
  /// between the products.
  template <class Sum, int Rows, int Columns>
  CONVOY_DEVICE void sum_with_loads_ahead(Sum (&sums)[Rows][Columns][4]) {
    using Fragments = typename Products::template Fragments<Rows, Columns>;
    constexpr auto copies_before = [](int part) { return part * Loader::kCopies / (kParts - 1); };
    Fragments now(operands(), 0);
#pragma unroll 1
    do {
      const auto later = later_step();
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (part + 1 == kParts) advance();
        const Fragments next(operands(), (part + 1) % kParts * Products::kPartGroups);
        if (part + 1 < kParts) loader_.start(later, copies_before(part), copies_before(part + 1), has_later_step());
        Products::multiply(sums, now, flip_);
        now = next;
      }
    } while (step_ < end_);
  }

  [[nodiscard]] CONVOY_DEVICE bool has_later_step() const { return step_ + kAhead < end_; }
  CONVOY_DEVICE auto later_step() const { return loader_.locate(step_ + kAhead, shared_memory() + free_); }

  [[nodiscard]] CONVOY_DEVICE WarpOperands<Tile::kRowBytes> operands() const {
    return {read_ + Tile::warp_channel() * Tile::kRowBytes,
            read_ + (Tile::kChannels + Tile::warp_pixel()) * Tile::kRowBytes, flip_};
  }

  static CONVOY_DEVICE void wait_for_step() {
    wait_for_copies<kAhead - 1>();
    __syncthreads();
  }

  /// Afterwards the next step has landed, and every warp is done with the slot of this one. Past the last step it stays
  /// on that slot, because a short reduction has no others.
  CONVOY_DEVICE void advance() {
    commit_copies();
    wait_for_step();
    free_ = read_;
    if (++step_ < end_) read_ = read_ == kAhead * kSlotBytes ? 0 : read_ + kSlotBytes;
  }

  Loader& loader_;
  int step_, end_;
  int read_ = 0, free_ = kAhead * kSlotBytes;
  std::uint32_t flip_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
