// The store policy of a block whose warps hold mma.sync fragments: whole vectors go straight from the registers to an
// output of the operands' type. Any other output, or addend, is left to subtile_stores.cuh.
//
// A fragment gives a thread rows that are 8 apart. But the kernel's loader is free to put any channel in any row, and
// any pixel in any column, so it deals them out such that a thread's accumulators are whole vectors of the output.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/epilogue/zero_point.cuh"
#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// What a thread's vectors run along.
enum class VectorAxis : std::uint8_t {
  none,      ///< The output leaves in subtiles.
  channels,  ///< NHWC, and VECT_C with enough lanes.
  pixels,    ///< NCHW whose planes are aligned.
  elements,  ///< FP32 in any other planes, one at a time.
};

/// The elements in a vector along the channels, and in one along the pixels.
struct VectorRuns {
  int channels, pixels;
};

/// The accumulator of a thread's own i-th row and j-th column.
template <class Acc, int Rows, int Columns>
CONVOY_DEVICE Acc& accumulator_at(Acc (&accumulators)[Rows][Columns][4], int i, int j) {
  return accumulators[i / 2][j / 2][i % 2 * 2 + j % 2];
}

/// Which channel each row of a tile holds, and which pixel each column.
template <class Tile>
struct TileOrder {
  static constexpr int kOwnRows = Tile::kWarpChannels / 8;
  static constexpr int kOwnColumns = Tile::kWarpPixels / 4;
  static constexpr int kChannelRun = sizeof(typename Tile::Element) == 4 ? 4 : kOwnRows;
  static constexpr int kPixelRun = sizeof(typename Tile::Element) == 4 ? 2 : 4;
  static constexpr VectorRuns kRuns{kChannelRun, kPixelRun};

  VectorAxis axis;
  OutputTile window;

  /// The row that is a thread's own i-th, and the column that is its j-th.
  static CONVOY_DEVICE int own_row(int i) {
    return Tile::warp_channel() + 8 * i + static_cast<int>(threadIdx.x % kWarpSize / 4);
  }

  static CONVOY_DEVICE int own_column(int j) {
    return Tile::warp_pixel() + j / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + j % 2;
  }

  [[nodiscard]] CONVOY_DEVICE int channel_in_tile(int row) const {
    return axis == VectorAxis::channels ? dealt<kChannelRun, 8, 1>(row) : row;
  }

  [[nodiscard]] CONVOY_DEVICE int channel_of(int row) const { return window.first_channel + channel_in_tile(row); }

  [[nodiscard]] CONVOY_DEVICE int pixel_of(int column) const {
    return window.first_pixel + (axis == VectorAxis::pixels ? dealt<kPixelRun, 4, 2>(column) : column);
  }

  /// `Lanes` lanes take turns at `Held` places each. Renumbers the places so that they take turns at `Run` each.
  template <int Run, int Lanes, int Held>
  static CONVOY_DEVICE int dealt(unsigned place) {
    const unsigned own = place / (Lanes * Held) % (Run / Held) * Held + place % Held;
    return static_cast<int>(place / (Lanes * Run) * (Lanes * Run) + place / Held % Lanes * Run + own);
  }
};

inline bool has_vectors_along(const Problem& problem, const TensorDesc& t, VectorAxis axis, VectorRuns runs) {
  const int size = size_of(t.type);
  const Addressing at = addressing_of(t);
  const Shape2d& shape = t.shape;
  const auto aligned = [&](auto... strides) {
    const int run = axis == VectorAxis::channels ? runs.channels : runs.pixels;
    return t.alignment >= run * size && ((strides % run == 0) && ...);
  };
  if (operand_type(t.type) != operand_type(problem.x.type) || shape.c() % t.lanes != 0) return false;
  if (axis == VectorAxis::channels) {
    return (t.lanes > 1 ? aligned(t.lanes, at.channel) : at.channel == 1) &&
           aligned(shape.c() / problem.conv.group_count(), at.outer, at.row, at.column);
  }
  if (t.lanes > 1 || at.channel == 1) return false;
  if (axis == VectorAxis::elements) return size == 4;
  const PixelIndex pixels(problem);
  const bool rows_join = shape.h() == 1 || at.row == shape.w();
  return pixels.row_spread == 1 && pixels.column_spread == 1 && at.column == 1 && aligned(at.outer, at.channel) &&
         (rows_join ? aligned(shape.h() * shape.w()) : aligned(shape.w(), at.row));
}

inline VectorAxis vector_axis_for(const Problem& problem, VectorRuns runs) {
  for (const VectorAxis axis : {VectorAxis::channels, VectorAxis::pixels, VectorAxis::elements}) {
    bool suits = has_vectors_along(problem, problem.y, axis, runs);
    for (const int index : {kResidualBefore, kResidualAfter}) {
      const TensorDesc* const z = addend_of(problem, index);
      suits = suits && (z == nullptr || has_vectors_along(problem, *z, axis, runs));
    }
    if (suits) return axis;
  }
  return VectorAxis::none;
}

/// A thread finishes its own columns in parts, since 128 values at once would spill. Value i of a part is the thread's
/// own row i / kColumns, in the part's column i % kColumns.
template <class Tile>
class MmaTile : public StorePolicy {
  using T = typename Tile::Element;
  using Order = TileOrder<Tile>;
  static constexpr int kColumns = Order::kOwnColumns / (Order::kOwnRows * Order::kOwnColumns > 64 ? 2 : 1);
  static constexpr int kValues = Order::kOwnRows * kColumns;

  /// In bytes. A row or a column that does not exist has kAbsent.
  struct Offsets {
    std::int64_t of_row[Tile::kChannels], of_column[Tile::kPixels];
  };

 public:
  static constexpr bool kMayHaveSpareLanes = false;
  static constexpr bool kMayStoreExactSums = false;
  static constexpr bool kScalesAlways = true;

  struct Tables {
    Offsets offsets[kAddends];  ///< Those of the old output are the output's.
    float multiplier[Tile::kChannels], bias[Tile::kChannels];
    int border_class[Tile::kPixels];
  };

  /// The whole block makes one, once nothing else uses the tables' memory.
  CONVOY_DEVICE MmaTile(const EpilogueArithmetic& arithmetic, const ZeroPointCorrection& correction,
                        const PixelIndex& pixels, const Order& order, Tables& tables)
      : e_(arithmetic), correction_(correction), pixels_(pixels), order_(order), tables_(tables) {
    const auto i = static_cast<int>(threadIdx.x);
    const auto each_tensor = [&](auto fill) {
      if (e_.residual_before.data != nullptr) fill(tables.offsets[kResidualBefore], e_.residual_before.addressing);
      if (e_.residual_after.data != nullptr) fill(tables.offsets[kResidualAfter], e_.residual_after.addressing);
      fill(tables.offsets[kOldOutput], e_.y.addressing);
    };
    if (i < Tile::kChannels) {
      const int k = order.channel_of(i);
      const bool exists = k < order.window.end_channel;
      tables.multiplier[i] = e_.multiplier_of(exists ? k : 0);
      tables.bias[i] = e_.bias_of(exists ? k : 0);
      each_tensor([&](Offsets& offsets, const Addressing& tensor) {
        offsets.of_row[i] = exists ? tensor.channel_offset(k) * std::int64_t{sizeof(T)} : kAbsent;
      });
    }
    if (i < Tile::kPixels) {
      const PixelPlace at = pixels.output(order.pixel_of(i), order.window.phase);
      const bool exists = order.pixel_of(i) < pixels.count && pixels.holds(at);
      if (needs_correction()) tables.border_class[i] = exists ? correction.borders.class_of(at.row, at.column) : 0;
      each_tensor([&](Offsets& offsets, const Addressing& tensor) {
        offsets.of_column[i] = exists ? tensor.offset({at.n, 0, at.row, at.column}) * std::int64_t{sizeof(T)} : kAbsent;
      });
    }
    __syncthreads();
  }

  template <class Acc, int Rows, int Columns, class Functor>
  CONVOY_DEVICE void finish(Acc (&fragments)[Rows][Columns][4], const Functor& functor) {
#pragma unroll
    for (int first = 0; first < Order::kOwnColumns; first += kColumns) {
      Acc part[kValues];
#pragma unroll
      for (int i = 0; i < kValues; ++i) part[i] = accumulator_at(fragments, i / kColumns, first + i % kColumns);
      first_column_ = first;
      finish_part(part, functor);
    }
  }

  [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return tables_.multiplier[row(i)]; }
  [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return tables_.bias[row(i)]; }

  [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
    const Offsets& y = tables_.offsets[kOldOutput];
    return (y.of_row[row(i)] | y.of_column[column(i)]) >= 0;
  }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
    const PixelPlace at = pixels_.output(order_.pixel_of(column(i)), order_.window.phase);
    return {at.n, order_.channel_of(row(i)), at.row, at.column};
  }

  CONVOY_DEVICE void add(float (&values)[kValues], const Addend& addend, int index) const {
    const InputAccessor z = addend.z;
    const float weight = addend.weight;
    each_vector(values, tables_.offsets[index], [&](std::int64_t offset, bool /*exists*/, auto value, auto count) {
      constexpr int kCount = decltype(count)::value;
      const auto words = load_words<kCount * sizeof(T) / 4>(static_cast<const char*>(z.data) + offset);
#pragma unroll
      for (int e = 0; e < kCount; ++e) value(e) = fmaf(weight, real_of(element_of<T>(words, e), z), value(e));
    });
  }

 private:
  /// Without its sign it is 0, which can be read, so no load is behind a branch.
  static constexpr std::int64_t kAbsent = INT64_MIN;

  static CONVOY_DEVICE int row(int i) { return Order::own_row(i / kColumns); }
  [[nodiscard]] CONVOY_DEVICE int column(int i) const { return Order::own_column(first_column_ + i % kColumns); }

  template <class Acc, class Functor>
  CONVOY_DEVICE void finish_part(Acc (&accumulators)[kValues], const Functor& functor) const {
    if (needs_correction()) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (i % kColumns == 0) __syncwarp();  // Holds back the later loads, to save registers.
        const int k = min(order_.channel_of(row(i)), correction_.channels - 1);
        accumulators[i] = static_cast<Acc>(accumulators[i] + correction_.of(tables_.border_class[column(i)], k));
      }
    }
    float values[kValues];
    e_.template apply<T>(accumulators, values, *this, functor);
    each_vector(values, tables_.offsets[kOldOutput], [&](std::int64_t offset, bool exists, auto value, auto count) {
      float vector[decltype(count)::value];
#pragma unroll
      for (int e = 0; e < decltype(count)::value; ++e) vector[e] = value(e);
      store_if(exists, static_cast<char*>(e_.y.data) + offset, pack(packer(), vector));
    });
  }

  [[nodiscard]] CONVOY_DEVICE bool needs_correction() const {
    return Traits<T>::kIsInteger && correction_.sums != nullptr;
  }

  /// Calls visit(offset, exists, value, count) for each of the thread's vectors, whose elements are value(0) and on.
  template <int Channels, int Pixels, class Visit>
  CONVOY_DEVICE void each_vector_of(float (&values)[kValues], const Offsets& offsets, Visit visit) const {
#pragma unroll
    for (int i = 0; i < Order::kOwnRows; i += Channels) {
      if (sizeof(T) == 4 && i == Order::kOwnRows / 2) __syncwarp();  // Holds back half of the loads, to save registers.
      const std::int64_t row = offsets.of_row[Order::own_row(i)];
#pragma unroll
      for (int j = 0; j < kColumns; j += Pixels) {
        const std::int64_t pixel = offsets.of_column[column(j)];
        visit((row & ~kAbsent) + (pixel & ~kAbsent), (row | pixel) >= 0,
              [&](int e) -> float& { return values[(i + e % Channels) * kColumns + j + e / Channels]; },
              std::integral_constant<int, Channels * Pixels>{});
      }
    }
  }

  template <class Visit>
  CONVOY_DEVICE void each_vector(float (&values)[kValues], const Offsets& offsets, Visit visit) const {
    if constexpr (sizeof(T) == 4) {
      if (order_.axis == VectorAxis::elements) return each_vector_of<1, 1>(values, offsets, visit);
    }
    if (order_.axis == VectorAxis::pixels) return each_vector_of<1, Order::kPixelRun>(values, offsets, visit);
    each_vector_of<Order::kChannelRun, 1>(values, offsets, visit);
  }

  CONVOY_DEVICE auto packer() const {
    if constexpr (Traits<T>::kIsInteger) {
      return PackShiftedInt8(e_.y.type, e_.y.quantization.zero_point);
    } else {
      return PackerOf<T>{};
    }
  }

  const EpilogueArithmetic& e_;
  const ZeroPointCorrection& correction_;
  const PixelIndex& pixels_;
  const Order& order_;
  const Tables& tables_;
  int first_column_ = 0;
};

CONVOY_END_PER_FILE
