// The portable kernel's epilogue for the common outputs, straight from the registers that hold the sums.
// The output and the residuals must have the operands' type. Everything else is left to staged_epilogue.cuh.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/dense/sm80/portable_order.cuh"
#include "convoy/gpu/dense/sm80/portable_products.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Whether the sums are off by the input's zero point (border_sums.cuh).
inline bool needs_correction(const Problem& problem) {
  return problem.x.type == DataType::uint8 || problem.x.quantization.zero_point != 0;
}

template <class Tile>
class RegisterEpilogue {
  using T = typename Tile::Element;
  using Order = TileOrder<Tile>;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kTensors = 3;  // The two residuals and the output.

  /// In bytes. A row or a column that does not exist has kAbsent.
  struct Offsets {
    std::int64_t of_row[Tile::kChannels], of_column[Tile::kPixels];
  };

 public:
  struct Tables {
    Offsets offsets[kTensors];
    float multiplier[Tile::kChannels], bias[Tile::kChannels];
  };

  static VectorAxis axis_for(const Problem& problem) {
    const EpilogueDesc& e = problem.epilogue;
    if (needs_correction(problem) || e.functor || !has_normal_reciprocal(problem.y.quantization.scale)) {
      return VectorAxis::none;
    }
    for (const VectorAxis axis : {VectorAxis::channels, VectorAxis::pixels, VectorAxis::elements}) {
      const auto suits = [&](const std::optional<TensorDesc>& t) { return !t || has_vectors(problem, *t, axis); };
      if (suits(problem.y) && suits(e.residual_before) && suits(e.residual_after)) return axis;
    }
    return VectorAxis::none;
  }

  /// The whole block makes one, once nothing else uses the tables' memory.
  CONVOY_DEVICE RegisterEpilogue(const BoundEpilogue& bound, const PixelIndex& pixels, const Order& order,
                                 Tables& tables)
      : e_(bound), axis_(order.axis), tables_(tables) {
    const auto i = static_cast<int>(threadIdx.x);
    const auto each_tensor = [&](auto fill) {
      if (e_.residual_before.data != nullptr) fill(tables.offsets[0], e_.residual_before.addressing);
      if (e_.residual_after.data != nullptr) fill(tables.offsets[1], e_.residual_after.addressing);
      fill(tables.offsets[2], e_.y.addressing);
    };
    if (i < Tile::kChannels) {
      const int k = order.channel_of(i);
      const bool exists = k < order.window.end_channel;
      tables.multiplier[i] = e_.multiplier_of(exists ? k : 0);
      tables.bias[i] = e_.bias_of(exists ? k : 0);
      each_tensor([&](Offsets& offsets, const Addressing& tensor) {
        offsets.of_row[i] = exists ? tensor.channel_offset(k) * kBytes : kAbsent;
      });
    }
    if (i < Tile::kPixels) {
      const PixelPlace at = pixels.output(order.pixel_of(i), order.window.phase);
      const bool exists = order.pixel_of(i) < pixels.count && pixels.holds(at);
      each_tensor([&](Offsets& offsets, const Addressing& tensor) {
        offsets.of_column[i] = exists ? tensor.offset({at.n, 0, at.row, at.column}) * kBytes : kAbsent;
      });
    }
    __syncthreads();
  }

  template <class Sum, int Rows, int Columns>
  CONVOY_DEVICE void finish(Sum (&sums)[Rows][Columns][4]) const {
    Values values;
#pragma unroll
    for (int i = 0; i < Order::kOwnRows; ++i) {
      const float multiplier = tables_.multiplier[Order::own_row(i)];
      const float bias = tables_.bias[Order::own_row(i)];
#pragma unroll
      for (int j = 0; j < Order::kOwnColumns; ++j) {
        values[i].of[j] = fmaf(static_cast<float>(sum_at(sums, i, j)), multiplier, bias);
      }
    }
    const bool has_addends = e_.residual_before.data != nullptr || e_.residual_after.data != nullptr || e_.beta != 0;
#pragma unroll 1
    for (int turn = 0; turn < (has_addends ? kTensors : 1); ++turn) {  // Rolled, so that there is one copy of add().
      InputAccessor z = turn == 0 ? e_.residual_before : e_.residual_after;
      if (turn == 2) {
        z.data = e_.beta != 0 ? e_.y.data : nullptr;
        z.quantization = e_.y.quantization;
      }
      if (z.data != nullptr) add(values, z, turn == 2 ? e_.beta : 1, tables_.offsets[turn]);
      if (turn == 0) activate(values);
    }
    store(values);
  }

 private:
  /// Without its sign it is 0, which can be read, so no load is behind a branch.
  static constexpr std::int64_t kAbsent = INT64_MIN;

  struct Row {
    float of[Order::kOwnColumns];
  };
  using Values = Row[Order::kOwnRows];

  static bool has_vectors(const Problem& problem, const TensorDesc& t, VectorAxis axis) {
    const Addressing at = addressing_of(t);
    const Shape2d& shape = t.shape;
    const auto aligned = [&](auto... strides) {
      const int run = axis == VectorAxis::channels ? Order::kChannelRun : Order::kPixelRun;
      return t.alignment >= run * kBytes && ((strides % run == 0) && ...);
    };
    if (t.type != data_type_of<T> || shape.c() % t.lanes != 0) return false;
    if (axis == VectorAxis::channels) {
      return (t.lanes > 1 ? aligned(t.lanes, at.channel) : at.channel == 1) &&
             aligned(shape.c() / problem.conv.group_count(), at.outer, at.row, at.column);
    }
    if (t.lanes > 1 || at.channel == 1) return false;
    if (axis == VectorAxis::elements) return kBytes == 4;
    const PixelIndex pixels(problem);
    const bool rows_join = shape.h() == 1 || at.row == shape.w();
    return pixels.row_spread == 1 && pixels.column_spread == 1 && at.column == 1 && aligned(at.outer, at.channel) &&
           (rows_join ? aligned(shape.h() * shape.w()) : aligned(shape.w(), at.row));
  }

  /// Calls visit(offset, exists, value, count) for each of the thread's vectors, whose elements are value(0) and on.
  template <int Channels, int Pixels, class Visit>
  static CONVOY_DEVICE void each_vector_of(Values& values, const Offsets& offsets, Visit visit) {
#pragma unroll
    for (int i = 0; i < Order::kOwnRows; i += Channels) {
      if (kBytes == 4 && i == Order::kOwnRows / 2) __syncwarp();  // Holds back half of the loads, to save registers.
      const std::int64_t row = offsets.of_row[Order::own_row(i)];
#pragma unroll
      for (int j = 0; j < Order::kOwnColumns; j += Pixels) {
        const std::int64_t column = offsets.of_column[Order::own_column(j)];
        visit((row & ~kAbsent) + (column & ~kAbsent), (row | column) >= 0,
              [&](int e) -> float& { return values[i + e % Channels].of[j + e / Channels]; },
              std::integral_constant<int, Channels * Pixels>{});
      }
    }
  }

  template <class Visit>
  CONVOY_DEVICE void each_vector(Values& values, const Offsets& offsets, Visit visit) const {
    if constexpr (kBytes == 4) {
      if (axis_ == VectorAxis::elements) return each_vector_of<1, 1>(values, offsets, visit);
    }
    if (axis_ == VectorAxis::pixels) return each_vector_of<1, Order::kPixelRun>(values, offsets, visit);
    each_vector_of<Order::kChannelRun, 1>(values, offsets, visit);
  }

  template <class Function>
  static CONVOY_DEVICE void change_each(Values& values, Function function) {
#pragma unroll
    for (Row& row : values) {
#pragma unroll
      for (float& value : row.of) value = function(value);
    }
  }

  CONVOY_DEVICE void add(Values& values, const InputAccessor& z, float weight, const Offsets& offsets) const {
    each_vector(values, offsets, [&](std::int64_t offset, bool /*exists*/, auto value, auto count) {
      constexpr int kCount = decltype(count)::value;
      const auto words = load_words<kCount * kBytes / 4>(static_cast<const char*>(z.data) + offset);
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        value(e) = fmaf(weight, real_of(element_of<T>(words, e), z.quantization), value(e));
      }
    });
  }

  CONVOY_DEVICE void activate(Values& values) const {
    if (e_.activation.kind == Activation::clamp) {
      change_each(values,
                  [&](float value) { return clamp_keeping_nan(value, e_.activation.lower, e_.activation.upper); });
    } else if (e_.activation.kind == Activation::leaky_relu) {
      change_each(values, [&](float value) { return value < 0 ? value * e_.activation.negative_slope : value; });
    } else if (e_.activation.kind != Activation::identity) {
      rolled_for_each(values, [&](Row& row, int) { e_.activation.apply(row.of); });
    }
  }

  CONVOY_DEVICE auto packer() const {
    if constexpr (kBytes == 1) {
      return PackShiftedInt8(DataType::int8, e_.y.quantization.zero_point);
    } else {
      return std::conditional_t<kBytes == 4, PackFp32,
                                std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>>{};
    }
  }

  CONVOY_DEVICE void store(Values& values) const {
    if (const float scale = e_.y.quantization.scale; kBytes == 1 && scale != 1) {
      const float reciprocal = __frcp_rn(scale);
      change_each(values, [&](float value) { return divide_by_scale(value, scale, reciprocal); });
    }
    each_vector(values, tables_.offsets[2], [&](std::int64_t offset, bool exists, auto value, auto count) {
      float vector[decltype(count)::value];
#pragma unroll
      for (int e = 0; e < decltype(count)::value; ++e) vector[e] = value(e);
      store_if(exists, static_cast<char*>(e_.y.data) + offset, pack(packer(), vector));
    });
  }

  const BoundEpilogue& e_;
  VectorAxis axis_;
  const Tables& tables_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
