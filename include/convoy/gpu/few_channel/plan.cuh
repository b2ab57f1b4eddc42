// Plans the few-channel kernel, by counting clocks for each size of tile and share of the output channels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <utility>

#include "convoy/core/method.hpp"
#include "convoy/gpu/few_channel/fma.cuh"
#include "convoy/gpu/few_channel/kernel.cuh"
#include "convoy/gpu/few_channel/mma.cuh"
#include "convoy/gpu/few_channel/tensor_source.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

/// A multiprocessor's clocks, fitted on an H200. A turn is one warp's work on one chunk of channels, with its epilogue.
struct Costs {
  static constexpr double kPerTurn = 160, kPerLoad = 50, kPerTile = 175;
  static constexpr double kPerFp8Turn = 120;  ///< FP8 has half the bytes to store, and no costly rounding as INT8 has.
  static constexpr double kLoadLatency = 1600, kTileLatency = 1600;
  static constexpr double kLoneTeamSlowdown = 2, kMmaSlowdown = 1.5, kShareOfBandwidth = 0.88;
  /// Unaligned planes are written an element at a time. Each then takes at least as long as so many bytes of traffic,
  /// beyond what it costs the dense kernels.
  static constexpr double kBytesPerScatteredOutput = 2;
};

template <class Mma>
class TilePlanner {
 public:
  TilePlanner(const Request& request, Search<TileConfig>& search) : request_(request), search_(search) {}

  void offer_tiles() const {
    const std::int64_t chunks = ceil_div(g_.k, kWarpChannels);
    for (auto most = static_cast<int>(std::min<std::int64_t>(chunks, kMostChunks)); most >= 1; most /= 3) {
      try_tiles(balanced(chunks, most), true);
      if (most == 2) try_tiles(1, true);
    }
    if (!search_.best()) try_tiles(static_cast<int>(ceil_div(chunks, UINT16_MAX)), false);
  }

 private:
  static constexpr int kWarpRuns = Schedule<Mma>::kWarpRuns;
  static constexpr int kMostTileRuns = 2048 / Mma::kRun;
  static constexpr int kMostTileRows = 32;
  static constexpr int kMostChunks = 27;
  static constexpr std::int64_t kSectorBytes = 32;

  static int next_smaller(int size) { return size - 1 - size / 5; }

  [[nodiscard]] double scattering_seconds() const {
    const TensorDesc& y = request_.problem.y;
    if (block_order_for(y, Mma::kRun) != BlockOrder::scattered_pixels) return 0;
    return Costs::kBytesPerScatteredOutput * static_cast<double>(y.shape.elements()) / request_.device.bytes_per_second;
  }

  void try_tiles(int chunks_per_block, bool filter_is_resident) const {
    const TensorDesc& y = request_.problem.y;
    // Tiles side by side must not share a sector: writing part of one costs as much as reading and writing all of it.
    const std::int64_t run_bytes = addressing_of(y).column * size_of(y.type) % kSectorBytes * Mma::kRun;
    const auto runs_per_sector = static_cast<int>(kSectorBytes / std::gcd(run_bytes, kSectorBytes));
    const std::int64_t row_runs = ceil_div(g_.q, Mma::kRun);
    for (int widest = kMostTileRuns, last_runs = 0; widest >= 1; widest = next_smaller(widest)) {
      const auto runs =
          static_cast<int>(std::min<std::int64_t>(row_runs, round_up(balanced(row_runs, widest), runs_per_sector)));
      if (std::exchange(last_runs, runs) == runs) continue;
      for (int tallest = std::clamp(kMostTileRuns / runs, 1, kMostTileRows), last_rows = 0; tallest >= 1;
           tallest = next_smaller(tallest)) {
        const int rows = balanced(g_.p, tallest);
        if (std::exchange(last_rows, rows) != rows) offer({rows, runs}, chunks_per_block, filter_is_resident);
      }
    }
  }

  void offer(const Tile& tile, int chunks_per_block, bool filter_is_resident) const {
    const Device& device = request_.device;
    const int outputs = tile.runs * Mma::kRun;
    const std::int64_t window = g_.columns.window(g_.s);
    const std::int64_t phases = std::min(g_.columns.stride, window);
    const std::int64_t rows = (tile.rows - 1) * g_.rows.stride + g_.rows.window(g_.r);
    const int pitch = Mma::pitch_for(taps_, outputs);
    const std::int64_t patch_bytes =
        round_up((rows * phases * pitch * taps_.planes + Mma::kZeroSlots) * Mma::kSlotBytes, 16);
    const std::int64_t resident_bytes = filter_is_resident ? packed_bytes(mma_, chunks_per_block) : 0;
    const std::int64_t room =
        (static_cast<std::int64_t>(device.shared_memory_per_block) - resident_bytes) / patch_bytes;
    const std::int64_t tiles = saturating_mul(g_.n * ceil_div(g_.p, tile.rows), ceil_div(g_.q, outputs));
    const std::int64_t channel_tiles = ceil_div(g_.k, chunks_per_block * kWarpChannels);
    if (room < 1 || tiles > (1 << 30) || channel_tiles > UINT16_MAX) return;
    const std::int64_t blocks = std::clamp<std::int64_t>(device.multiprocessors / channel_tiles, 1, tiles);
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    const int block_tiles = i(ceil_div(tiles, blocks));
    const int teams = i(std::min<std::int64_t>({room, block_tiles, Mma::kMostTeams}));
    const Patch patch{taps_.planes, i(rows), i((outputs - 1) * phases + window), i(phases), pitch};

    // `busy` is what a tile takes from its multiprocessor, and `alone` how long its team would need there by itself.
    const int turns = ceil_div(tile.rows * tile.runs, kWarpRuns) * chunks_per_block;
    const int loads = PatchLoader::loads_of(patch);
    const double busy = turns * turn_clocks_ + ceil_div(loads, kWarpSize) * Costs::kPerLoad + Costs::kPerTile;
    const double alone = round_up(turns, kTeamWarps) * turn_clocks_ * Costs::kLoneTeamSlowdown +
                         ceil_div(loads, kTeamThreads) * Costs::kLoadLatency + Costs::kTileLatency;
    const double waves = i(ceil_div(blocks * channel_tiles, device.multiprocessors));
    const double clocks =
        std::hypot(std::max(memory_clocks_, waves * block_tiles * busy), waves * ceil_div(block_tiles, teams) * alone);
    search_.offer({tile, patch, chunks_per_block, i(resident_bytes), i(patch_bytes), i(tiles), teams, i(blocks),
                   i(channel_tiles)},
                  {kLaunchSeconds + clocks / device.clock_hz + scattering_seconds_,
                   turn_operations_ * i(tiles) * i(channel_tiles) * turns,
                   mma_.accumulation(reduction_length_),
                   {static_cast<std::size_t>(packed_bytes(mma_, ceil_div(g_.k, kWarpChannels)))}});
  }

  const Request& request_;
  Search<TileConfig>& search_;
  Geometry g_ = geometry_of(request_.problem);
  Taps taps_{g_, Mma::planes_for(static_cast<int>(g_.c))};
  Mma mma_{taps_, {}};
  std::int64_t reduction_length_ = reduction_length(request_.problem);
  double memory_clocks_ = nominal_bytes(request_.problem) /
                          (Costs::kShareOfBandwidth * request_.device.bytes_per_second) * request_.device.clock_hz;
  double turn_clocks_ = Costs::kMmaSlowdown * mma_.clocks(request_.device) +
                        (is_fp8(request_.problem.y.type) ? Costs::kPerFp8Turn : Costs::kPerTurn);
  double scattering_seconds_ = scattering_seconds();
  double turn_operations_ = 2 * mma_.products_per_output() * kWarpChannels * kWarpRuns * Mma::kRun;
};

template <class Mma, class Source, class Functor>
class LoadedKernel final : public Kernel {
 public:
  LoadedKernel(const Geometry& g, const TileConfig& config) : schedule_(g, config) {}

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(pack_, device));
    return load_kernel(convolve_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {static_cast<std::size_t>(packed_words_) * sizeof(std::uint32_t)};
  }

  Status pack_filter(const Call& call, void* packed) const override {
    const Shape2d& w = call.problem.w.shape;
    return launch_kernel(pack_, grid_stride_shape(packed_words_), call.stream, schedule_.mma, {call.problem, call.args},
                         static_cast<int>(w.c()), static_cast<int>(w.k()), static_cast<std::uint32_t*>(packed),
                         packed_words_);
  }

  Status launch(const Call& call) const override {
    return launch_kernel(convolve_, schedule_.launch_shape(), call.stream, schedule_, {call.problem, call.args},
                         static_cast<const std::uint32_t*>(call.args.w), {call.problem, call.args},
                         functor_of<Functor>(call.problem));
  }

 private:
  Schedule<Mma> schedule_;
  std::int64_t packed_words_ = packed_bytes(schedule_.mma, schedule_.chunks) / 4;
  decltype(&pack_kernel<Mma>) pack_ = pack_kernel<Mma>;
  decltype(&convolve_kernel<Mma, Source, Functor>) convolve_ = convolve_kernel<Mma, Source, Functor>;
};

template <class Mma, class Functor, template <class> class Source = TensorSource>
struct FewChannel : Method<typename Mma::Element, Functor, Pass::forward> {
  using Config = TileConfig;
  static constexpr Unit kUnit = Mma::kUnit;
  static constexpr Features kFeatures = Feature::input_zero_point;
  static constexpr bool kRoundsToTf32 = Mma::kRoundsToTf32;

  static std::string name() { return text("few_channel_", Mma::kName); }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Source<typename Mma::Element>::check(request.problem));
    CONVOY_TRY(Mma::check(request));
    TilePlanner<Mma>(request, search).offer_tiles();
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<LoadedKernel<Mma, Source<typename Mma::Element>, Functor>>(geometry_of(request.problem), config);
  }
};

CONVOY_END_PER_FILE
