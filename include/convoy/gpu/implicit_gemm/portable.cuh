// The portable kernel as dispatch sees it: one algorithm for each kind of product and size of tile.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/gpu/implicit_gemm/portable_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

template <class Products, class Tile, class Functor>
class CONVOY_LOCAL Portable final : public Algorithm {
  using T = typename Products::Element;

 public:
  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>(name_.c_str(), Role::tuned); }

  Result<Estimate> estimate(const Request& request) const override {
    const auto& [problem, device, options] = request;
    CONVOY_TRY(Products::check(request));
    CONVOY_TRY(check_fits_family(problem));
    const Loaded kernel(problem, device);
    if (kernel.tiles > INT32_MAX) return unsupported("it has too many tiles");
    const double depth = static_cast<double>(kernel.schedule.steps) * kRowBytes / sizeof(T);
    const double operations = 2 * depth * Tile::kChannels * Tile::kPixels;
    return Estimate{kernel.operands.repack_seconds(device) + seconds(problem, device, kernel, operations),
                    operations * static_cast<double>(kernel.tiles) * Products::kProductsEach, kernel.memory()};
  }

  Result<std::shared_ptr<const Kernel>> load(const Request& request, Resources& /*resources*/) const override {
    const Loaded kernel(request.problem, request.device);
    CONVOY_TRY(kernel.operands.load(request.device));
    CONVOY_TRY(load_kernel(portable_kernel<Products, Tile, Functor>, request.device));
    return make_kernel<Loaded>(kernel);
  }

 private:
  struct Loaded final : Kernel {
    Operands<T> operands;
    PortableSchedule schedule{};
    std::int64_t tiles;

    Loaded(const Problem& problem, const Device& device) : operands(problem, device, InputReading::signed_bytes) {
      const Geometry g = geometry_of(problem);
      const auto i = [](std::int64_t value) { return static_cast<int>(value); };
      const int tap_groups = operands.channels() / Operands<T>::kGroupChannels;
      schedule = {Divisor(ceil_div(round_up(g.k, problem.y.lanes), Tile::kChannels)),
                  Divisor(tap_groups),
                  Divisor(g.s),
                  i(g.k),
                  i(g.r),
                  i(g.h),
                  i(g.w),
                  i(g.rows.dilation),
                  i(g.columns.dilation),
                  i(ceil_div(g.r * g.s * tap_groups, kRowGroups)),
                  problem.conv.flips_filter(),
                  problem.x.type == DataType::uint8 ? 0x80808080U : 0};
      tiles = schedule.channel_tiles.value() * ceil_div(g.n * g.p * g.q, Tile::kPixels);
    }

    [[nodiscard]] MemoryNeeds memory() const override { return operands.memory(); }
    Status pack_filter(const Call& call, void* packed) const override { return operands.pack_filter(call, packed); }

    Status launch(const Call& call) const override {
      const Result<OperandAddresses> at = operands.prepare(call);
      CONVOY_TRY(at.status());
      return launch_kernel(portable_kernel<Products, Tile, Functor>,
                           {dim3(static_cast<unsigned>(tiles)), kStageThreads, Tile::kSharedBytes}, call.stream,
                           schedule, *at, {call.problem, call.args, at->correction}, functor_of<Functor>(call.problem));
    }
  };

  /// The constants are a multiprocessor's clocks, fitted on an H200.
  static double seconds(const Problem& problem, const Device& device, const Loaded& kernel, double tile_operations) {
    constexpr double kClocksPerRow = 1.9;
    constexpr double kClocksPerStage = 1700;
    constexpr double kStepLatency = 500;
    constexpr double kTileLatency = 1800;
    constexpr double kProductSlowdown = 1.6;
    constexpr int kStages = Tile::kChannels / kStageChannels * (Tile::kPixels / kStagePixels);
    const double products = kProductSlowdown * tile_operations / Products::operations_per_second(device) *
                            device.multiprocessors * device.clock_hz;
    const double copies = kernel.schedule.steps * kClocksPerRow * (Tile::kChannels + Tile::kPixels);
    const double busy = std::hypot(products, copies) + kStages * kClocksPerStage;
    const double alone = products + kernel.schedule.steps * kStepLatency + 2 * kStages * kClocksPerStage + kTileLatency;
    const std::int64_t tiles = ceil_div(kernel.tiles, device.multiprocessors);
    const double clocks = std::max(static_cast<double>(tiles) * busy,
                                   static_cast<double>(ceil_div(tiles, Tile::kBlocksPerMultiprocessor)) * alone);
    return kLaunchSeconds + std::hypot(nominal_bytes(problem) / device.bytes_per_second, clocks / device.clock_hz);
  }

  std::string name_ = text("gemm_", Products::kName, "_", Tile::kChannels, "x", Tile::kPixels);
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
