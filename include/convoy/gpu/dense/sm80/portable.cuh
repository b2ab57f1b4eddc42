// The portable kernel as dispatch sees it: one algorithm for each kind of product and size of tile.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/dense/sm80/portable_kernel.cuh"
#include "convoy/gpu/dense/sm80/portable_model.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// One way to run a problem: from planes or from pixels, and in so many shares of the reduction.
template <class Tile, class Functor>
class CONVOY_LOCAL PortableRun final : public Kernel {
  using Products = typename Tile::Products;
  using T = typename Tile::Element;
  using Registers = RegisterEpilogue<Tile>;

 public:
  PortableRun(const Problem& problem, const Device& device, InputReading reading)
      : ring_(Tile::ring(device.has_async_copies)),
        operands_(problem, device, reading, kSignedBytes),
        reduction_(reduction_of(problem)),
        tiles_(reduction_.slices.cut(Tile::kChannels, Tile::kPixels, PixelIndex(problem).count)),
        steps_(steps_for(std::int64_t{reduction_.slices.rows.most_taps().value()} *
                         reduction_.slices.columns.most_taps().value())),
        steps_per_share_(steps_),
        share_bytes_(OutputPartials::bytes(problem.y)) {}

  static bool can_read_in_place(const Problem& problem) {
    const std::int64_t groups = problem.conv.group_count();
    return kCanReadPlanes<Tile> && problem.x.lanes == 1 && problem.x.span() <= INT32_MAX &&
           (groups == 1 || problem.x.shape.c() / groups % Operands<T>::kGroupChannels == 0);
  }

  [[nodiscard]] Status check(const Problem& problem, const Device& device) const {
    CONVOY_TRY(operands_.check());
    const MemoryNeeds packed = operands_.memory();
    const std::size_t longest =
        std::max({problem.x.span_bytes(), problem.w.span_bytes(), packed.packed_filter, packed.scratch});
    if (longest / kFullAlignment > INT32_MAX) return unsupported("x or the filter spans over 32 GiB");
    if (shared_bytes() > device.shared_memory_per_block) return unsupported("its ring does not fit in shared memory");
    return tiles_ <= INT32_MAX ? Status{} : unsupported("it has too many tiles");
  }

  /// At most. The kernel that adds the shares knows no groups, phases or zero points.
  [[nodiscard]] int most_shares(const Problem& problem) const {
    const bool is_plain =
        problem.conv.group_count() == 1 && !reduction_.slices.has_phases() && !needs_correction(problem);
    return is_plain ? std::min(steps_, OutputPartials::most_splits(problem.y)) : 1;
  }

  void split(int most) { steps_per_share_ = ceil_div(steps_, most); }

  /// Without the kernel.
  [[nodiscard]] Estimate estimate(const Problem& problem, const Device& device) const {
    // A phase has only its share of the taps.
    const Shape2d& w = problem.w.shape;
    const double steps = reduction_.slices.has_phases()
                             ? static_cast<double>(steps_for(w.r() * w.s())) / reduction_.slices.phases()
                             : steps_;
    const double step_operations = 2.0 * Tile::kChannels * Tile::kPixels * ring_.row_bytes / sizeof(T);
    const auto resident = std::min<std::size_t>(Tile::blocks_per_multiprocessor(device.has_async_copies),
                                                device.shared_memory_per_multiprocessor / shared_bytes());
    PortableWork work{};
    work.blocks = tiles_ * shares();
    work.resident = std::max(static_cast<int>(resident), 1);
    work.steps = shares() > 1 ? steps_per_share_ : steps;
    work.step_seconds = step_operations * device.multiprocessors / Products::operations_per_second(device);
    work.step_bytes = step_bytes();
    work.plane_pixels = reduction_.reads_planes ? Tile::kPixels * std::min(PixelIndex(problem).column_stride, 8) : 0;
    work.sums = Tile::kChannels * Tile::kPixels;
    work.is_staged = shares() == 1 && Registers::axis_for(problem) == VectorAxis::none;
    const double seconds = operands_.repack_seconds(device, problem.pass) + portable_seconds(problem, work, device) +
                           (shares() > 1 ? OutputPartials::seconds(problem.y, shares(), device) : 0);
    return {seconds, static_cast<double>(tiles_) * steps * step_operations * Products::kProductsEach, nullptr,
            Products::kUnit};
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(operands_.load(device));
    if (shares() > 1) CONVOY_TRY(adder_.load(device));
    return load_kernel(kernel_, device, Tile::kThreads);
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    MemoryNeeds needs = operands_.memory();
    if (shares() > 1) needs.scratch += static_cast<std::size_t>(shares()) * share_bytes_;
    return needs;
  }

  Status pack_filter(const Call& call, void* packed) const override { return operands_.pack_filter(call, packed); }

  Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    PortableSchedule schedule{reduction_, steps_per_share_, problem.x.type == DataType::uint8 ? 0x80808080U : 0,
                              shares() > 1 ? VectorAxis::channels : Registers::axis_for(problem)};
    schedule.reduction.x = strides_of(at->x, reduction_.reads_planes ? sizeof(T) : kFullAlignment);
    schedule.reduction.w = strides_of(at->w, kFullAlignment);
    const OutputPartials split(problem.y, shares(),
                               static_cast<char*>(call.args.workspace) + operands_.memory().scratch);
    const dim3 grid(static_cast<unsigned>(tiles_), static_cast<unsigned>(shares()));
    CONVOY_TRY(launch_kernel(kernel_, {grid, Tile::kThreads, shared_bytes()}, call.stream, schedule, *at, split,
                             {problem, call.args, at->correction}, functor_of<Functor>(problem)));
    return adder_.launch(split.partials(), {split, call}, call.stream);
  }

 private:
  static CopyStrides strides_of(const PixelRows& rows, std::int64_t unit) {
    const auto in_units = [&](std::int64_t bytes) { return static_cast<std::uint32_t>(bytes / unit); };
    return {in_units(rows.outer), in_units(rows.row), in_units(rows.column)};
  }

  [[nodiscard]] int step_groups() const { return ring_.row_bytes / kFullAlignment; }
  [[nodiscard]] int step_bytes() const { return ring_.row_bytes * (Tile::kChannels + Tile::kPixels); }
  [[nodiscard]] int shares() const { return ceil_div(steps_, steps_per_share_); }

  [[nodiscard]] int steps_for(std::int64_t taps) const {
    return static_cast<int>(ceil_div(taps * reduction_.tap_groups.value(), step_groups()));
  }

  /// A short reduction uses only some of the slots, which leaves room for more blocks.
  [[nodiscard]] std::size_t shared_bytes() const {
    constexpr std::size_t kForEpilogue =
        std::max(kStageBytes + sizeof(StageTables), sizeof(typename Registers::Tables));
    const int ring = std::min(ring_.slots, steps_per_share_) * step_bytes();
    return std::max(static_cast<std::size_t>(ring), kForEpilogue);
  }

  [[nodiscard]] Reduction reduction_of(const Problem& problem) const {
    const Shape2d& x = problem.x.shape;
    const bool reads_planes = operands_.reading() == InputReading::planes;
    const int groups = operands_.channels() / Operands<T>::kGroupChannels;
    return {Slices(problem, geometry_of(problem), operands_.channels()),
            Divisor(reads_planes ? round_up(groups, step_groups()) : groups),
            static_cast<int>(problem.y.shape.c()),
            static_cast<int>(x.c() / problem.conv.group_count()),
            static_cast<int>(x.h()),
            static_cast<int>(x.w()),
            static_cast<std::uint32_t>(addressing_of(problem.x).channel),
            reads_planes};
  }

  RingShape ring_;
  Operands<T> operands_;
  Reduction reduction_;
  std::int64_t tiles_;
  int steps_, steps_per_share_;
  std::size_t share_bytes_;
  decltype(&portable_kernel<Tile, Functor>) kernel_ = portable_kernel<Tile, Functor>;
  SplitKReduction<EpilogueSink<T, Functor>> adder_;
};

template <class Tile, class Functor, Pass P = Pass::forward>
class CONVOY_LOCAL Portable final : public Algorithm {
  using Products = typename Tile::Products;
  using T = typename Tile::Element;
  using Run = PortableRun<Tile, Functor>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>(name_.c_str(), Role::tuned, P);
  }

  /// The fastest way within the workspace limit, if there is any.
  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    const Device& device = request.device;
    CONVOY_TRY(Products::check(request));
    if (Tile::kYieldsToHopper && device.has_wgmma) {
      return unsupported("beside the Hopper kernels it is compiled only if family::PortableDense is named");
    }
    CONVOY_TRY(check_fits_slices(problem));

    Estimate best;
    std::pair<bool, double> best_rank;
    for (const InputReading reading : {InputReading::pixels, InputReading::planes}) {
      if (reading == InputReading::planes && !Run::can_read_in_place(problem)) continue;
      Run run(problem, device, reading);
      CONVOY_TRY(run.check(problem, device));
      for (int shares = 1; shares <= run.most_shares(problem); ++shares) {
        run.split(shares);
        const std::size_t workspace = run.memory().workspace(request.options.filter_is_prepared);
        // In training the filter is repacked in each run, which alone would use up the allowance.
        const std::size_t counted = P == Pass::forward ? workspace : run.memory().scratch;
        if (shares > 1 && counted > workspace_allowance(problem)) break;
        const Estimate rated = run.estimate(problem, device);
        const std::pair rank(workspace > request.options.workspace_limit, rated.seconds);
        if (best.kernel && rank >= best_rank) continue;
        best = rated;
        best.kernel = make_kernel<Run>(run);
        best_rank = rank;
      }
    }
    return best;
  }

 private:
  std::string name_ = text("gemm_", Products::kName, "_", Tile::kChannels, "x", Tile::kPixels);
};

}  // namespace convoy::detail::CONVOY_GPU::dense
