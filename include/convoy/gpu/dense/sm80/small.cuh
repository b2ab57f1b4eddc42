// The kernel for small problems as dispatch sees it: one algorithm for each tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/sm80/small_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

struct SmallCut {
  int split_bits;  ///< Of the warps that share a tile.
  int warps;       ///< In a block.
};

template <class T, class Tile, class Functor>
class CONVOY_LOCAL LoadedSmall final : public Kernel {
 public:
  explicit LoadedSmall(const Request& request)
      : operands_(request.problem, request.device,
                  Tile::kInput == SmallInput::planes ? InputReading::planes : InputReading::pixels, kSignedBytes),
        is_dependent_(request.options.dependent_launch && request.device.has_wgmma) {
    const Problem& problem = request.problem;
    const Geometry g = geometry_of(problem);
    s_.channel_tiles = Divisor(ceil_div(round_up(g.k, problem.y.lanes), Tile::kChannels));
    s_.channels = operands_.channels();
    s_.tap_chunks = Divisor(ceil_div(s_.channels * int{sizeof(T)}, kSmallChunkBytes));
    s_.row_taps = Divisor(g.s);
    s_.tiles = i(s_.channel_tiles.value() * ceil_div(g.n * g.p * g.q, Tile::kPixels));
    s_.chunks = i(g.r * g.s * s_.tap_chunks.value());
    s_.last_channel = i(g.k - 1);
    s_.last_pixel = i(g.n * g.p * g.q - 1);
    s_.height = static_cast<unsigned>(g.h);
    s_.width = static_cast<unsigned>(g.w);
    s_.row_dilation = i(g.rows.dilation);
    s_.column_dilation = i(g.columns.dilation);
    s_.x_channel = i(problem.x.strides.c() * std::int64_t{sizeof(T)});
    s_.flip = problem.x.type == DataType::uint8 ? 0x80808080U : 0;
    // A warp that has no chunk still takes its share of the epilogue.
    for (int bits = 1; (1 << bits) <= std::min(kMostSmallWarps, std::max(rounds(0), Tile::kItems)); ++bits) {
      const SmallCut other{bits, std::max(1 << bits, kFewestWarps)};
      if (clocks(other, request.device) < clocks(cut, request.device)) cut = other;
    }
  }

  SmallCut cut{0, kFewestWarps};

  [[nodiscard]] const Operands<T>& operands() const { return operands_; }
  [[nodiscard]] MemoryNeeds memory() const override { return operands_.memory(); }
  Status pack_filter(const Call& call, void* packed) const override { return operands_.pack_filter(call, packed); }

  [[nodiscard]] double executed_operations() const {
    return 2.0 * s_.tiles * Tile::kChannels * Tile::kPixels * s_.chunks * kSmallChunkBytes / sizeof(T);
  }

  /// The constants are a multiprocessor's clocks, fitted on an H200.
  [[nodiscard]] double clocks(const SmallCut& c, const Device& device) const {
    constexpr double kPerRound = 1300;
    constexpr double kPerItem = 830;
    constexpr double kPerWarp = 140;
    constexpr double kForWindows = Tile::kInput == SmallInput::matrix ? 0 : 300;
    constexpr double kPerChunkRow = Tile::kInput == SmallInput::planes ? 3.0 / sizeof(T) : 0.35;
    const int block_tiles = c.warps >> c.split_bits;
    const int blocks = ceil_div(ceil_div(s_.tiles, block_tiles), device.multiprocessors);
    const double latency =
        kForWindows + kPerRound * rounds(c.split_bits) + kPerItem * ceil_div(Tile::kItems, 1 << c.split_bits);
    return ceil_div(blocks * c.warps, kMostSmallWarps) * latency + kPerWarp * blocks * c.warps +
           kPerChunkRow * blocks * block_tiles * s_.chunks * (Tile::kChannels + Tile::kPixels);
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(operands_.load(device));
    return load_kernel(kernel_, device);
  }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    SmallSchedule s = s_;
    s.split_bits = cut.split_bits;
    s.x = at->x.data;
    s.x_outer = i(at->x.outer);
    s.x_row = i(at->x.row);
    s.x_column = i(Tile::kInput == SmallInput::matrix ? operands_.x_pitch_bytes() : at->x.column);
    const int direction = call.problem.conv.flips_filter() ? -1 : 1;
    const Shape2d& w = call.problem.w.shape;
    s.w = at->w.data;
    s.w_outer = i(at->w.outer);
    s.w_first = direction > 0 ? 0 : i((w.r() - 1) * at->w.row + (w.s() - 1) * at->w.column);
    s.w_row = direction * i(at->w.row);
    s.w_column = direction * i(at->w.column);
    const LaunchShape shape{dim3(static_cast<unsigned>(ceil_div(s.tiles, cut.warps >> cut.split_bits))),
                            cut.warps * kWarpSize, cut.warps * sizeof(Words<4>[Tile::kItems][kWarpSize]), 1,
                            is_dependent_};
    return launch_kernel(kernel_, shape, call.stream, s,
                         {call.problem, call.args, at->correction, ItemChannels::consecutive},
                         functor_of<Functor>(call.problem));
  }

  /// Trips to memory, for each warp.
  [[nodiscard]] int rounds(int split_bits) const { return ceil_div(s_.chunks, Tile::kChunksAtOnce << split_bits); }

 private:
  static constexpr int kFewestWarps = 4;

  static int i(std::int64_t value) { return static_cast<int>(value); }

  Operands<T> operands_;
  SmallSchedule s_{};
  bool is_dependent_;
  decltype(&small_kernel<T, Tile, Functor>) kernel_ = small_kernel<T, Tile, Functor>;
};

template <class T, class Tile, class Functor>
class CONVOY_LOCAL Small final : public Algorithm {
  using Loaded = LoadedSmall<T, Tile, Functor>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>(name_.c_str(), Role::tuned); }

  Result<Estimate> estimate(const Request& request) const override {
    const auto& [problem, device, options] = request;
    CONVOY_TRY(check_fits_family(problem));
    CONVOY_TRY((check_tensor_cores<T, false>(request)));
    const Geometry g = geometry_of(problem);
    constexpr std::size_t kMostBytes = 1 << 26;
    constexpr std::int64_t kMostOutside = 8;  // With kMostBytes, it keeps the padding's offsets within 32 bits.
    if (std::max({problem.x.span_bytes(), problem.w.span_bytes(), problem.y.span_bytes()}) > kMostBytes ||
        g.rows.padded(g.h) > kMostOutside * g.h || g.columns.padded(g.w) > kMostOutside * g.w) {
      return unsupported("it is for tensors of up to 64 MB that are not mostly padding");
    }
    if (g.c % kSmallChannelMultiple != 0)
      return unsupported("x's channels are not a multiple of ", kSmallChannelMultiple);
    const Loaded kernel(request);
    if (kernel.memory().scratch > kMostBytes || kernel.memory().packed_filter > kMostBytes) {
      return unsupported("it is for tensors of up to 64 MB");
    }
    if (Tile::kInput == SmallInput::planes && (problem.x.lanes > 1 || problem.x.strides.c() == 1)) {
      return unsupported("it is for NCHW");
    }
    if (Tile::kInput == SmallInput::matrix && (!is_pointwise(g) || kernel.operands().x_pitch_bytes() == 0)) {
      return unsupported("it is for a plain 1 x 1 filter");
    }
    constexpr double kClocksInLaunch = 960;  // kLaunchSeconds has part of the first round.
    const double work = (kernel.clocks(kernel.cut, device) - kClocksInLaunch) / device.clock_hz;
    return Estimate{kLaunchSeconds + kernel.operands().repack_seconds(device) +
                        std::max(work, nominal_bytes(problem) / device.bytes_per_second),
                    kernel.executed_operations(), make_kernel<Loaded>(kernel), Unit::tensor_cores};
  }

 private:
  static constexpr std::array kInputNames{"matrix_", "", "planes_"};

  std::string name_ =
      text("gemm_small_", kInputNames[static_cast<std::size_t>(Tile::kInput)], Tile::kChannels, "x", Tile::kPixels);
};

}  // namespace convoy::detail::CONVOY_GPU::dense
