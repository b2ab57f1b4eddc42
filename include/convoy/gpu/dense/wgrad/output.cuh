// Where a dense filter gradient's sums go. The filter is small and its sums are long, so blocks split the pixels and
// write split-K partials, whose totals come back here. A block that has all the pixels writes the gradient itself.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/reduce/split_k.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

/// The sums of four neighbouring input channels, from `c` on, for filter `k` at one tap.
struct QuadPlace {
  int k, tap, c;
};

/// A partial is an array [k][tap][c], with c rounded up to quads. The bias follows as one more filter, whose channels
/// are the others' sums of dy. dw holds T or float.
template <class T>
class GradientOutput {
 public:
  using Element = T;

  static std::int64_t quads_of(const Problem& problem) {
    const AnyShape& w = problem.w.shape;
    return w.k() * w.t() * w.r() * w.s() * ceil_div(w.c(), kQuad) +
           (problem.filter_gradient.bias ? ceil_div(w.k(), kQuad) : 0);
  }

  /// A 3-D problem comes with its frames as rows.
  GradientOutput(const Call& call, void* workspace, int partials)
      : output_(call.problem, call.args), partials_(workspace, partials, quads_of(call.problem)) {
    const FilterDesc& w = call.problem.w;
    const Addressing at = addressing_of(w);
    layout_ = w.layout;
    filters_ = static_cast<int>(w.shape.k());
    taps_ = static_cast<int>(w.shape.r() * w.shape.s());
    channels_ = static_cast<int>(w.shape.c());
    tap_quads_ = ceil_div(channels_, kQuad);
    row_taps_ = Divisor(w.shape.s());
    innermost_ = Divisor(layout_ == KCRS ? taps_ : filters_);
    if (layout_ == KRSC) innermost_ = Divisor(tap_quads_);
    middle_ = Divisor(layout_ == KRSC ? taps_ : tap_quads_);
    has_whole_quads_ = at.channel == 1 && (channels_ | at.outer | at.row | at.column) % kQuad == 0 &&
                       w.alignment >= kQuad * size_of(w.type);
  }

  [[nodiscard]] const Partials& partials() const { return partials_; }
  [[nodiscard]] CONVOY_DEVICE bool has_bias() const { return output_.dbias != nullptr; }

  /// Takes the same quad of `rows` filters that are `k_step` apart, from read_row(0) on. The quad may lie past the last
  /// tap or channel.
  template <class Read>
  CONVOY_DEVICE void put(int split, QuadPlace at, int rows, int k_step, Read read_row) const {
    if (at.tap >= taps_ || at.c >= channels_) return;
    if (partials_.splits == 0) return write(at, rows, k_step, read_row);
    Words<kQuad>* const first = partials_.of(split) + quad_of(at);
#pragma unroll 4
    for (int i = 0; i < rows; ++i) store_words(first + i * k_step * taps_ * tap_quads_, read_row(i));
  }

  CONVOY_DEVICE void put_bias(int split, int k, float sum) const {
    if (partials_.splits == 0) return output_.store_bias(k, sum);
    partials_.of(split)[quad_of({filters_, 0, k})][k % kQuad] = __float_as_uint(sum);
  }

  // The sink of the second pass. Its threads take the quads in the order in which dw holds them.
  [[nodiscard]] CONVOY_DEVICE int source(int index) const { return quad_of(locate(index)); }

  [[nodiscard]] CONVOY_DEVICE QuadPlace locate(int index) const {
    if (const int past = index - quad_of({filters_, 0, 0}); past >= 0) return {filters_, 0, kQuad * past};
    const auto [rest, inner] = innermost_.divide(index);
    const auto [outer, middle] = middle_.divide(rest);
    if (layout_ == FilterLayout::krsc) return {outer, middle, kQuad * inner};
    if (layout_ == FilterLayout::kcrs) return {outer, inner, kQuad * middle};
    return {inner, outer, kQuad * middle};
  }

  CONVOY_DEVICE void store(const QuadPlace& at, const Totals<T>& totals) const {
    float sums[kQuad] = {};
    change_each(sums, [&](float, int i) { return static_cast<float>(totals.value[i]); });
    if (at.k < filters_) return write(at, 1, 0, [&](int) { return pack(PackFp32{}, sums); });
    rolled_for_each(sums, [&](float sum, int i) {
      if (at.c + i < filters_) output_.store_bias(at.c + i, sum);
    });
  }

 private:
  [[nodiscard]] CONVOY_DEVICE int quad_of(const QuadPlace& at) const {
    return (at.k * taps_ + at.tap) * tap_quads_ + (at.c >> 2);
  }

  template <class Read>
  CONVOY_DEVICE void write(const QuadPlace& at, int rows, int k_step, Read read_row) const {
    if constexpr (Traits<T>::kIs16Bit) {
      using Packer = std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>;
      if (output_.filter.type != DataType::fp32) return write_as<T, Packer>(at, rows, k_step, read_row);
    }
    write_as<float, PackFp32>(at, rows, k_step, read_row);
  }

  template <class Out, class Packer, class Read>
  CONVOY_DEVICE void write_as(const QuadPlace& at, int rows, int k_step, Read read_row) const {
    const auto [r, s] = row_taps_.divide(at.tap);
    const Addressing& strides = output_.filter.addressing;
    Out* to = static_cast<Out*>(output_.dw) + output_.filter.origin + at.k * strides.outer + at.c * strides.channel +
              r * strides.row + s * strides.column;
    const auto finished = [&](int row, bool adds_old) {
      const Words<kQuad> sums = read_row(row);
      float values[kQuad] = {};
      change_each(values, [&](float, int i) {
        const float old = adds_old && at.c + i < channels_ ? to_float(to[i * strides.channel]) : 0;
        return output_.alpha * __uint_as_float(sums[i]) + old;
      });
      return pack(Packer{}, values);
    };
    if (has_whole_quads_ && !output_.accumulates) {
#pragma unroll 4
      for (int row = 0; row < rows; ++row, to += k_step * strides.outer) store_words(to, finished(row, false));
      return;
    }
#pragma unroll 1
    for (int row = 0; row < rows; ++row, to += k_step * strides.outer) {
      const Words<sizeof(Out)> packed = finished(row, output_.accumulates);
      if (has_whole_quads_) store_words(to, packed);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (!has_whole_quads_ && at.c + i < channels_) to[i * strides.channel] = element_of<Out>(packed, i);
      }
    }
  }

  GradientAccessor output_;
  Partials partials_;
  Divisor row_taps_, innermost_, middle_;
  int filters_, taps_, channels_, tap_quads_;
  FilterLayout layout_;
  bool has_whole_quads_;
};

CONVOY_END_PER_FILE
