// Plans the sliding kernels. For each window that fits the problem, it counts the instructions for each height of
// strip, width of block and number of waves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "convoy/gpu/depthwise/sliding/gradient_kernel.cuh"
#include "convoy/gpu/depthwise/sliding/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Fitted on an H200. Those per something are one thread's instructions.
struct SlidingCosts {
  static constexpr double kPerStep = 100, kPerProduct = 1.2, kPerItem = 200;
  static constexpr double kPerSkippedInput = 5.5;  ///< With a stride, a step loads more inputs than it has outputs.
  static constexpr double kPerBlock = 600, kPerBlockAndProduct = 3;  ///< They stand for the latency at its two ends.
  static constexpr double kWarmUpShare = 0.8, kWarmUpShareInPadding = 0.4;
  static constexpr double kTail = 0.25;  ///< The share of a block's time for which the last multiprocessors run alone.
  static constexpr double kTwoWarpsSlowdown = 1.08;  ///< Two warps leave a scheduler idle at times.
  static constexpr double kBytesPerRun = 4, kBytesPerUnalignedRun = 12, kSlowdownPerPlane = 0.01;
  static constexpr double kPerFlushedValue = 150;       ///< Local memory is slow, so more splits are usually cheaper.
  static constexpr double kScatteredSlowdown = 10;      ///< A row window writes NHWC one element at a time.
  static constexpr double kClocksToEndGradient = 5500;  ///< No other work hides the last blocks' sums and stores.
  static constexpr double kScale = 0.82, kScaleOfRowWindows = 0.67;
};

/// What the planner has to know of a window and its kernel.
struct WindowFacts {
  bool channels_last;
  int channels, merge, columns, down, up, warm_up, weights;
  int resident_blocks, pipeline_bytes;
};

class WalkPlanner {
 public:
  struct Rated {
    Walk walk;
    Cost cost;
  };

  WalkPlanner(const Request& request, const WindowFacts& window, const AccumulationLimit& limit)
      : request_(request), window_(window), limit_(limit) {}

  /// Empty if there are too many items.
  [[nodiscard]] std::optional<Rated> best() const {
    std::optional<Choice> best;
    for (int count = 1, last_steps = 0; count <= steps_; count += 1 + count / 8) {
      const int steps = ceil_div(steps_, count);
      if (std::exchange(last_steps, steps) == steps || !limit_.admits(chain_of(steps, 1))) continue;
      const Strips strips = strips_of(steps);
      if (strips.items > (1 << 30)) break;
      for (int vectors = std::min(vectors_, window_.channels_last ? 40 : 16); vectors >= 1; --vectors) {
        if (may_have(vectors)) try_waves(strips, vectors, best);
      }
    }
    if (!best) return {};
    const Walk walk = walk_of(*best);
    const Problem& problem = request_.problem;
    const double scale = window_.channels_last || is_gradient_ ? Costs::kScale : Costs::kScaleOfRowWindows;
    const Device& device = request_.device;
    const MemoryNeeds memory = is_gradient_ ? GradientSink::memory(problem, walk.splits) : MemoryNeeds{};
    const double ending =
        is_gradient_ ? Costs::kClocksToEndGradient / device.clock_hz + GradientSink::second_pass_seconds(memory, device)
                     : 0;
    return Rated{walk,
                 {kLaunchSeconds + seconds_for(device, scale * best->instructions, nominal_bytes(problem)) + ending,
                  2.0 * walk.items * vectors_ * walk.strip_steps * products_,
                  chain_of(walk.strip_steps, walk.flush_rounds), memory}};
  }

 private:
  using Costs = SlidingCosts;

  struct Strips {
    int steps, count, flush_rounds;
    std::int64_t items;
    double per_item;  ///< A thread's instructions.
  };

  struct Choice {
    Strips strips;
    int vectors, threads, rounds, splits;  ///< The first two are a block's.
    double instructions;                   ///< Counts all threads, idle ones too.
  };

  [[nodiscard]] int extent(const Axis& axis) const { return axis.outputs - Walk::origin(axis, window_.up); }

  [[nodiscard]] Accumulation chain_of(int steps, int rounds) const {
    if (!is_gradient_) return Accumulation::on_ordinary_cores(window_.weights).then_added(window_.merge);
    return chain_over_workers(std::int64_t{steps} * rounds * window_.columns, kSlidingThreads);
  }

  [[nodiscard]] bool may_have(int vectors) const {
    if (!window_.channels_last) return kSlidingThreads % vectors == 0;
    return vectors == vectors_ || vectors * vector_bytes_ % 32 == 0 || vectors == lane_group_;
  }

  /// Short runs of channels cost more accesses to the caches, and those that straddle two groups of VECT_C more still.
  [[nodiscard]] double scatter_penalty(int vectors) const {
    if (!window_.channels_last) return scatters_ ? Costs::kScatteredSlowdown : 1 + Costs::kSlowdownPerPlane * vectors;
    if (lane_group_ > 0) return vectors == lane_group_ ? 1 : 2;
    const int bytes = vectors * vector_bytes_;
    return vectors == vectors_ ? 1
                               : 1 + (bytes % 128 == 0 ? Costs::kBytesPerRun : Costs::kBytesPerUnalignedRun) / bytes;
  }

  [[nodiscard]] Strips strips_of(int steps) const {
    const int count = ceil_div(steps_, steps);
    const double warm_up = (count > 1 ? Costs::kWarmUpShare : Costs::kWarmUpShareInPadding) * window_.warm_up;
    // Skipped inputs show where they are bytes to decode, or come in the many short pieces of a wide filter.
    const bool loads_slowly = window_.channels_last && (is_integer(request_.problem.x.type) || window_.warm_up > 1);
    const int skipped = window_.channels * window_.columns * (window_.down * window_.down - 1);
    const double loading = loads_slowly ? Costs::kPerSkippedInput * skipped : 0;
    return {steps, count,
            is_gradient_ ? longest_run(limit_, [&](int rounds) { return chain_of(steps, rounds); }) : INT32_MAX,
            saturating_mul(std::int64_t{tiles_} * column_phases_,
                           saturating_mul(std::int64_t{count} * shape_.rows.dilation,
                                          std::int64_t{shape_.images} * shape_.frames.outputs)),
            Costs::kPerItem + (steps + warm_up) * (Costs::kPerStep + Costs::kPerProduct * products_ + loading)};
  }

  void try_waves(const Strips& strips, int vectors, std::optional<Choice>& best) const {
    const auto items = static_cast<int>(strips.items);
    const int groups = ceil_div(vectors_, vectors);
    const double penalty = (resident_ > 2 ? 1 : Costs::kTwoWarpsSlowdown) * scatter_penalty(vectors);
    if (best && penalty * groups * vectors * items * strips.per_item >= best->instructions) return;
    // A gradient adds up a block's workers, so those must be whole.
    const bool spans_blocks = window_.channels_last && !is_gradient_ && groups == 1;
    const int threads = spans_blocks ? kSlidingThreads : kSlidingThreads / vectors * vectors;
    const int multiprocessors = request_.device.multiprocessors;
    for (const int waves : {1, 2, 3, 4, 6, 9, 14, 20}) {
      const int most_workers =
          std::clamp(waves * resident_ * multiprocessors / groups, 1, most_splits_) * threads / vectors;
      const int rounds = ceil_div(items, most_workers);
      const int splits = ceil_div(ceil_div(items, rounds) * vectors, threads);
      const int flushes = rounds > strips.flush_rounds ? ceil_div(rounds, strips.flush_rounds) : 0;
      const double per_block = Costs::kPerBlock + Costs::kPerBlockAndProduct * products_ + rounds * strips.per_item +
                               Costs::kPerFlushedValue * flushes * (window_.weights + 1) * window_.channels;
      // A multiprocessor's last blocks run in less company, which makes them faster, but not in proportion.
      const int blocks = static_cast<int>(ceil_div(std::int64_t{groups} * splits, multiprocessors));
      const double turns =
          0.5 * blocks + (0.5 * ceil_div(blocks, resident_) + (is_gradient_ ? 0 : Costs::kTail)) * resident_;
      const double instructions = penalty * turns * multiprocessors * kSlidingThreads * per_block;
      if (!best || instructions < best->instructions) best = {strips, vectors, threads, rounds, splits, instructions};
      if (rounds == 1 || (waves >= 6 && flushes == 0)) break;
    }
  }

  [[nodiscard]] Walk walk_of(const Choice& choice) const {
    const Axis& rows = shape_.rows;
    Walk walk(shape_);
    walk.block_vectors = choice.vectors;
    walk.block_workers = kSlidingThreads / choice.vectors;
    walk.block_threads = choice.threads;
    walk.items = static_cast<int>(choice.strips.items);
    walk.rounds = choice.rounds;
    walk.flush_rounds = std::min(choice.strips.flush_rounds, choice.rounds);
    walk.splits = choice.splits;
    walk.workers = choice.splits * choice.threads / choice.vectors;
    walk.strip_steps = choice.strips.steps;
    walk.end_step = walk.strip_steps + window_.warm_up;
    if (choice.strips.count == 1 && window_.up == 1 && rows.pad > 0) {
      const int stride = rows.dilation * window_.down;
      if (is_gradient_) {
        walk.end_step = std::clamp(ceil_div(rows.inputs + rows.pad, stride), walk.strip_steps, walk.end_step);
      } else {
        walk.first_step = std::min(rows.pad / stride, window_.warm_up);
      }
    }
    walk.inner_threads = Divisor(window_.channels_last ? walk.block_vectors : walk.block_workers);
    walk.vector_groups = Divisor(ceil_div(vectors_, choice.vectors));
    walk.tiles = Divisor(tiles_);
    walk.column_phases = Divisor(column_phases_);
    walk.row_phases = Divisor(rows.dilation);
    walk.strips = Divisor(choice.strips.count);
    walk.frames = Divisor(shape_.frames.outputs);
    return walk;
  }

  const Request& request_;
  WindowFacts window_;
  const AccumulationLimit& limit_;
  Correlation shape_{request_.problem};
  bool is_gradient_ = request_.problem.pass == Pass::backward_filter;
  bool scatters_ = !is_gradient_ && request_.problem.y.shape.w() > 1 && request_.problem.y.strides.w() > 1;
  int vectors_ = ceil_div(stored_channels_of(request_.problem) * window_.merge, window_.channels);
  int vector_bytes_ = window_.channels * size_of(request_.problem.x.type);
  int lane_group_ = request_.problem.x.lanes / std::max(2, window_.channels);  ///< The vectors in a group of VECT_C.
  int products_ = window_.channels * window_.columns * window_.weights / window_.up;  ///< Those of one step.
  int resident_ =
      std::clamp(static_cast<int>(request_.device.shared_memory_per_multiprocessor * 85 / 100) / window_.pipeline_bytes,
                 1, window_.resident_blocks);
  int most_splits_ = is_gradient_ ? GradientSink::most_splits(request_) : INT32_MAX;
  int steps_ = ceil_div(ceil_div(extent(shape_.rows), shape_.rows.dilation), window_.up);
  int column_phases_ = window_.channels_last ? shape_.columns.dilation : 1;
  int tiles_ =
      ceil_div(ceil_div(window_.channels_last ? extent(shape_.columns) : shape_.columns.outputs, column_phases_),
               window_.columns);
};

/// 3 x 3 has a second width, because a large dilation leaves few columns in a phase.
template <class T, Pass P>
constexpr auto windows_for() {
  using Three = ChannelWindow<T, 3, 1, 1, 4>;
  using OtherThree = ChannelWindow<T, 3, 1, 1, Traits<T>::kIsFp32 ? 3 : 6>;
  using StridedThree = ChannelWindow<T, 3, 2, 1, Traits<T>::kBytes == 1 ? 4 : 2>;
  using Five = ChannelWindow<T, 5, 1, 1, Traits<T>::kIsFp32 ? 4 : 8>;
  using StridedFive = ChannelWindow<T, 5, 2, 1, Traits<T>::kIsFp32 ? 2 : 4>;
  using Seven = ChannelWindow<T, 7, 1, 1, 4>;
  using Line = ChannelWindow<T, 4, 1, 1, 6, 1, Traits<T>::kIsFp32 ? 2 : 4, Form::line>;
  using CausalLine = RowWindow<T, 4, 1, P == Pass::backward_data ? 0 : 3, Form::line>;
  if constexpr (Traits<T>::kBytes == 1) {
    return std::conditional_t<P == Pass::forward,
                              Windows<Three, StridedThree, Five, StridedFive, Seven, RowWindow<T, 3, 1>,
                                      RowWindow<T, 3, 2>, RowWindow<T, 5, 1>>,
                              Windows<Three, Five, Seven>>{};
  } else if constexpr (P == Pass::backward_data) {
    return Windows<Three, OtherThree, ChannelWindow<T, 3, 1, 2, 4>, ChannelWindow<T, 3, 1, 1, 4, 2>, Five,
                   ChannelWindow<T, 5, 1, 2, 4>, Seven, RowWindow<T, 3, 1>, UpsamplingRowWindow<T>,
                   SpacedRowWindow<T, 3>, RowWindow<T, 5, 1>, Line, CausalLine>{};
  } else {
    return Windows<Three, OtherThree, StridedThree, Five, StridedFive, Seven, RowWindow<T, 3, 1>, RowWindow<T, 3, 2>,
                   SpacedRowWindow<T, 3>, RowWindow<T, 5, 1>, Line, CausalLine>{};
  }
}

/// These need only 4 bytes, for channel counts and alignments that leave the other windows no whole vectors.
template <class T, Pass P>
constexpr auto narrow_windows_for() {
  using Three = ChannelWindow<T, 3, 1, 1, 8, 1, 4 / Traits<T>::kBytes>;
  using StridedThree = ChannelWindow<T, 3, 2, 1, 4, 1, 4 / Traits<T>::kBytes>;
  using Floats = std::conditional_t<P == Pass::backward_data, Windows<Three>, Windows<Three, StridedThree>>;
  return std::conditional_t<Traits<T>::kBytes == 1, Windows<>, Floats>{};
}

/// For 3 x 3 x 3. More than 4 bytes of channels would leave no registers for their weights.
template <class T, Pass P>
constexpr auto cube_windows_for() {
  using Three = ChannelWindow<T, 3, 1, 1, 8, 1, 4 / Traits<T>::kBytes, Form::cube>;
  using StridedThree = ChannelWindow<T, 3, 2, 1, 4, 1, 4 / Traits<T>::kBytes, Form::cube>;
  using Row = RowWindow<T, 3, 1, 1, Form::cube>;
  return std::conditional_t<P == Pass::forward, Windows<Three, StridedThree, Row>, Windows<Three, Row>>{};
}

struct SlidingConfig {
  Walk walk;
  std::shared_ptr<const Kernel> (*make)(const Request&, const Walk&);  ///< It knows the window.
};

template <class T, class Functor, Pass P, bool HasDepth, bool OnlyNhwc>
class Sliding : public DepthwiseMethod<T, Functor, P> {
 public:
  using Config = SlidingConfig;
  static constexpr Features kFeatures =
      DepthwiseMethod<T, Functor, P>::kFeatures | (HasDepth ? Feature::depth : Features{});

  static std::string name() { return "depthwise_sliding"; }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(check_even_rows(request.problem));
    const Layer layer{request, Correlation(request.problem), with_frames_as_rows(request.problem)};
    offer_each(windows_for<T, P>(), layer, search);
    if constexpr (HasDepth) offer_each(cube_windows_for<T, P>(), layer, search);
    if (!search.best()) offer_each(narrow_windows_for<T, P>(), layer, search);
    if (search.best()) return {};
    return unsupported(
        "it has no window for this filter, stride and multiplier, or the tensors are not aligned vectors of one type");
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return config.make(request, config.walk);
  }

 private:
  static constexpr bool kIsGradient = P == Pass::backward_filter;

  template <class Window>
  using Params = std::conditional_t<kIsGradient, SlidingGradientParams<Window>, SlidingParams<Window>>;

  /// What every window is held against.
  struct Layer {
    const Request& request;
    Correlation shape;
    Problem as_rows;
  };

  template <class... Window>
  static void offer_each(Windows<Window...> /*windows*/, [[maybe_unused]] const Layer& layer,
                         [[maybe_unused]] Search<Config>& search) {
    (offer<Window>(layer, search), ...);
  }

  template <class Window>
  static void offer([[maybe_unused]] const Layer& layer, [[maybe_unused]] Search<Config>& search) {
    if constexpr (Window::kChannelsLast || !OnlyNhwc) {
      if (!fits<Window>(layer.shape, layer.as_rows)) return;
      const Request& request = layer.request;
      constexpr WindowFacts kFacts{Window::kChannelsLast,   Window::kChannels,
                                   Window::kMerge,          Window::kColumns,
                                   Window::kDown,           Window::kUp,
                                   Window::kWarmUp,         Window::kWeights,
                                   kResidentBlocks<Window>, Params<Window>::kStages * Params<Window>::kStageBytes};
      const auto rated = WalkPlanner(request, kFacts, search.limit()).best();
      if (rated &&
          static_cast<std::size_t>(Params<Window>::shared_bytes(rated->walk)) <= request.device.shared_memory_per_block)
        search.offer({rated->walk, make<Window>}, rated->cost);
    }
  }

  template <class Window>
  static bool fits(const Correlation& shape, const Problem& problem) {
    if (!Window::moves_like(shape) || shape.fan_in != Window::kMerge ||
        !RowSource<Window>::can_read(problem.x, shape.columns)) {
      return false;
    }
    if constexpr (kIsGradient) {
      return Params<Window>::Gradient::can_read(problem.y, shape.columns);
    } else {
      return Params<Window>::Epilogue::takes(problem, Params<Window>::line_step(shape));
    }
  }

  template <class Window>
  static std::shared_ptr<const Kernel> make([[maybe_unused]] const Request& request, const Walk& walk) {
    LaunchShape shape{walk.grid(), kSlidingThreads, static_cast<std::size_t>(Params<Window>::shared_bytes(walk))};
    if constexpr (kIsGradient) {
      // With room for one more block than was planned, some multiprocessors would take it while others stood idle.
      shape.shared_bytes = std::max(
          shape.shared_bytes, request.device.shared_memory_per_multiprocessor / (kResidentBlocks<Window> + 1) + 1);
      return make_kernel<GradientLauncher<Params<Window>>>(sliding_gradient_kernel<Window>, walk, shape,
                                                           GradientSink::memory(request.problem, walk.splits));
    } else {
      return make_kernel<Launcher<Params<Window>, Functor>>(sliding_kernel<Window, Functor>, walk, shape);
    }
  }
};

CONVOY_END_PER_FILE
