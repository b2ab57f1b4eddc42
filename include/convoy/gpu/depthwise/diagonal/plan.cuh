// Plans the diagonal kernels: the shape of a block, the strips' height and the number of blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/depthwise/diagonal/gradient_kernel.cuh"
#include "convoy/gpu/depthwise/diagonal/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class Window, bool IsGradient>
class DiagonalPlanner {
 public:
  using Params = std::conditional_t<IsGradient, DiagonalGradientParams<Window>, DiagonalParams<Window>>;

  DiagonalPlanner(const Request& request, Search<DiagonalWalk>& search) : request_(request), search_(search) {}

  /// Wide bands read whole cache lines, long tiles share more of their columns, and small blocks wait less for their
  /// barrier.
  void offer_blocks() const {
    const int all_chunks = shape_.groups / kChunkChannels;
    int last_chunks = 0;
    for (const int most_chunks : {4, 8, 12, 16}) {
      const int chunks = std::min(most_chunks, all_chunks);
      if (std::exchange(last_chunks, chunks) == chunks ||
          (most_chunks > 4 && 3 * round_up(all_chunks, chunks) > 4 * all_chunks))
        continue;
      for (const int warps : {4, 8, Params::kMostWarps}) {
        if (warps < chunks) continue;
        const DiagonalWalk walk(shape_, chunks, warps / chunks);
        if (static_cast<std::size_t>(Params::shared_bytes(walk)) <= request_.device.shared_memory_per_block)
          offer_strips(walk);
      }
    }
  }

 private:
  using T = typename Window::Element;
  static constexpr double kMmaOperations = 2.0 * kWarpLines * kLinePixels * kChunkChannels * kMmaBytes / sizeof(T);
  static constexpr double kStepMmas =
      Window::kOutputRows * Window::kSide * round_up(Window::kPairs, IsGradient ? 2 : 1) / 2.0;

  [[nodiscard]] int resident_of(const DiagonalWalk& walk) const {
    return resident_blocks(request_.device, Params::shared_bytes(walk), Params::kMostWarps / walk.warps());
  }

  /// Every strip reads some rows again, so there are only as many as give each block a whole number of items.
  void offer_strips(DiagonalWalk walk) const {
    const int rows = shape_.rows.outputs;
    const int slots = std::max(resident_of(walk) * request_.device.multiprocessors / walk.bands.value(), 1);
    const int fewest_rounds = ceil_div(walk.tiles.value(), slots);
    for (const int rounds : {0, fewest_rounds, fewest_rounds + 1, 2 * fewest_rounds + 1}) {
      const std::int64_t strips = std::int64_t{slots} * rounds / walk.tiles.value();
      const int strip_rows = ceil_div(rows, static_cast<int>(std::clamp<std::int64_t>(strips, 1, rows)));
      if (std::exchange(walk.strip_rows, strip_rows) == strip_rows) continue;
      walk.items = walk.tiles.value() * ceil_div(rows, strip_rows);
      count_steps(walk);
      offer_splits(walk, slots);
    }
  }

  /// With a single strip, every item has the same padding. A forward pass skips that at the top, if it is zeros. A
  /// gradient needs those steps for dy's rows, and skips that at the bottom.
  void count_steps(DiagonalWalk& walk) const {
    const Axis& rows = shape_.rows;
    int input_rows = walk.strip_rows * rows.down + rows.reach();
    walk.skipped_rows = 0;
    if (walk.strip_rows == rows.outputs && IsGradient) {
      input_rows = std::clamp(rows.pad + rows.inputs, rows.outputs * rows.down, input_rows);
    } else if (walk.strip_rows == rows.outputs && !is_shifted(request_.problem.x)) {
      walk.skipped_rows = std::clamp(rows.pad, 0, rows.reach()) / rows.down * rows.down;
    }
    walk.steps = ceil_div(input_rows - walk.skipped_rows, kStepRows);
  }

  /// A gradient's block may take only as many items as keep its sums short enough.
  void offer_splits(DiagonalWalk walk, int slots) const {
    int rounds = ceil_div(walk.items, slots);
    if constexpr (IsGradient) {
      const int most_rounds = longest_run(search_.limit(), [&](int count) { return chain_of(walk, count); });
      rounds = std::max(ceil_div(rounds, ceil_div(rounds, std::max(most_rounds, 1))),
                        ceil_div(walk.items, GradientSink::most_splits(request_)));
    }
    walk.splits = Divisor(ceil_div(walk.items, rounds));
    const MemoryNeeds memory = IsGradient ? GradientSink::memory(request_.problem, walk.splits.value()) : MemoryNeeds{};
    const double warp_steps = 1.0 * walk.items * walk.bands.value() * walk.warps() * walk.steps;
    search_.offer(walk, {seconds(walk, rounds) + GradientSink::second_pass_seconds(memory, request_.device),
                         warp_steps * kStepMmas * kMmaOperations, chain_of(walk, rounds), memory});
  }

  /// A gradient's bias takes an ordinary addition for each MMA, which errs less.
  static Accumulation chain_of(const DiagonalWalk& walk, std::int64_t rounds) {
    if (!IsGradient) return {Window::kTaps, Window::kSide * ceil_div(Window::kPairs, 2), 0};
    const std::int64_t rows = rounds * walk.strip_rows;
    return Accumulation{rows * kWarpLines, rows, 0}.then_added(kLinePixels * Params::kMostWarps + kClosingSums);
  }

  /// The cache lines that one pixel of a band touches, on average.
  [[nodiscard]] double cache_lines_of(const DiagonalWalk& walk) const {
    const int band = walk.band_channels() * Traits<T>::kBytes;
    const int step = std::gcd(std::gcd(band, shape_.groups * Traits<T>::kBytes), kCacheLineBytes);
    return (band + (walk.bands.value() > 1 ? kCacheLineBytes - step : 0.0)) / kCacheLineBytes;
  }

  /// The slowest of four sets the time: a multiprocessor's warps together, their copies, one block alone, and memory.
  [[nodiscard]] double seconds(const DiagonalWalk& walk, int rounds) const {
    const auto& c = cost_constants.diagonal;
    const Device& device = request_.device;
    const int input_rows = std::min(walk.strip_rows * Window::kStride + Window::kSide - 1, shape_.rows.inputs);
    const int finished_rows = IsGradient ? 0 : Window::kOutputRows;
    const double mmas = kStepMmas / kStepRows * input_rows * kMmaOperations * device.multiprocessors * device.clock_hz /
                        mma_rate(device, device.tensor_rate(data_type_of<T>));
    const double pixels =
        1.0 * walk.tile_lines * kLinePixels * (input_rows * Window::kStride + (IsGradient ? walk.strip_rows : 0));

    const double issuing = walk.warps() * (walk.steps * (c.per_step + c.per_finished_row * finished_rows) +
                                           c.mma_slowdown * mmas + c.per_item);
    const double copying = c.per_cache_line * pixels * cache_lines_of(walk);
    const double alone =
        walk.steps * (c.finished_row_latency * finished_rows + c.barrier_latency_per_warp * walk.warps()) +
        c.mma_latency * mmas;
    const double unused = cache_lines_of(walk) * kCacheLineBytes / (walk.band_channels() * Traits<T>::kBytes) - 1;
    const double memory = memory_seconds(request_.problem, device, c.share_of_bandwidth) * (1 + c.split_lines * unused);

    const int blocks = ceil_div(walk.blocks(), device.multiprocessors);
    const double waves = ceil_div(blocks, resident_of(walk));
    const double busy = rounds * slowest_of(blocks * issuing, blocks * copying, waves * alone);
    const double ends = waves * (c.per_block + (IsGradient ? c.per_gradient_tap * Window::kTaps : 0));
    return kLaunchSeconds + slowest_of(busy / device.clock_hz, memory) + ends / device.clock_hz;
  }

  const Request& request_;
  Search<DiagonalWalk>& search_;
  Correlation shape_{request_.problem};
};

/// For 16-bit types and INT8.
template <class T, class Functor, Pass P>
struct Diagonal : DepthwiseMethod<T, Functor, P, Unit::tensor_cores> {
  static constexpr bool kIsGradient = P == Pass::backward_filter;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point | Feature::bias_gradient;
  using Config = DiagonalWalk;

  static std::string name() { return "depthwise_diagonal"; }

  static Status search(const Request& request, Search<Config>& search) {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    CONVOY_TRY(check_has_tensor_cores(request.device, data_type_of<T>));
    const Correlation shape(problem);
    CONVOY_TRY(check_shape(shape));
    constexpr int kChunkBytes = kChunkChannels * Traits<T>::kBytes;
    if (problem.w.type == DataType::uint8) return unsupported("it takes no UINT8 filter");
    if (shape.groups % kChunkChannels != 0 || stored_channels_of(problem) != shape.groups ||
        !has_pieces(problem.x, true, kChunkBytes) || (kIsGradient && !has_pieces(problem.y, true, kChunkBytes)))
      return unsupported("its inputs are not in aligned pieces of ", kChunkChannels, " channels");
    if (!has_short_strides(problem.x) || !has_short_strides(problem.y)) return unsupported("rows lie over 2 GiB apart");
    return with_window(shape, [&](auto window) -> Status {
      using Planner = DiagonalPlanner<decltype(window), kIsGradient>;
      if constexpr (!kIsGradient) {
        using Params = typename Planner::Params;
        CONVOY_TRY(check_has_packed_filter(problem, kChunkBytes));
        if (!Params::Epilogue::takes(problem, Params::kDown)) return unsupported("y or an addend is not of x's kind");
      }
      Planner(request, search).offer_blocks();
      return {};
    });
  }

  static std::shared_ptr<const Kernel> kernel([[maybe_unused]] const Request& request, const Config& walk) {
    return with_window(walk.shape, [&](auto window) -> std::shared_ptr<const Kernel> {
      using Window = decltype(window);
      using Params = typename DiagonalPlanner<Window, kIsGradient>::Params;
      const LaunchShape shape{dim3(static_cast<unsigned>(walk.blocks())), walk.warps() * kWarpSize,
                              static_cast<std::size_t>(Params::shared_bytes(walk))};
      if constexpr (kIsGradient) {
        return make_kernel<GradientLauncher<Params>>(diagonal_gradient_kernel<Window>, walk, shape,
                                                     GradientSink::memory(request.problem, walk.splits.value()));
      } else {
        return make_kernel<Launcher<Params, Functor>>(diagonal_kernel<Window, Functor>, walk, shape);
      }
    });
  }

 private:
  static Status check_shape(const Correlation& shape) {
    const auto has_window = [&](const Axis& axis) {
      return axis.taps == shape.rows.taps && axis.down == shape.rows.down && axis.up * axis.dilation == 1;
    };
    const int side = shape.rows.taps;
    if ((side != 5 && side != 7) || shape.rows.down > 2 || !has_window(shape.rows) || !has_window(shape.columns))
      return unsupported("it is for 5 x 5 and 7 x 7, undilated, with a stride of 1, or 2 unless transposed");
    if (shape.filters() != shape.groups) return unsupported("it takes no multiplier");
    // A block counts its pixels and its steps in an int.
    const double width = std::max(shape.columns.inputs, shape.columns.outputs) + kLinePixels;
    if (shape.images * width * shape.rows.outputs > (1 << 27) || shape.groups > (1 << 20))
      return unsupported("it has over 2^27 pixels or 2^20 channels");
    return {};
  }

  template <class Use>
  static auto with_window(const Correlation& shape, Use use) {
    const bool is_strided = shape.rows.down > 1;
    if (shape.rows.taps == 5) return is_strided ? use(DiagonalWindow<T, 5, 2>{}) : use(DiagonalWindow<T, 5, 1>{});
    return is_strided ? use(DiagonalWindow<T, 7, 2>{}) : use(DiagonalWindow<T, 7, 1>{});
  }
};

CONVOY_END_PER_FILE
