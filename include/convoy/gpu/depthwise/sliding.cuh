// The sliding kernels as dispatch sees them: one algorithm for each pass, which picks the window that fits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>

#include "convoy/gpu/depthwise/sliding_gradient_kernel.cuh"
#include "convoy/gpu/depthwise/sliding_kernel.cuh"
#include "convoy/gpu/depthwise/walk_planner.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

/// 3 x 3 has a second width, because a large dilation leaves few columns in a phase.
template <class T, Pass P>
constexpr auto windows_for() {
  using Three = ChannelWindow<T, 3, 1, 1, 4>;
  using OtherThree = ChannelWindow<T, 3, 1, 1, sizeof(T) == 4 ? 3 : 6>;
  using StridedThree = ChannelWindow<T, 3, 2, 1, sizeof(T) == 1 ? 4 : 2>;
  using Five = ChannelWindow<T, 5, 1, 1, sizeof(T) == 4 ? 4 : 8>;
  using Seven = ChannelWindow<T, 7, 1, 1, 4>;
  using Line = ChannelWindow<T, 4, 1, 1, 6, 1, sizeof(T) == 4 ? 2 : 4, Form::line>;
  using CausalLine = RowWindow<T, 4, 1, P == Pass::backward_data ? 0 : 3, Form::line>;
  if constexpr (std::is_integral_v<T>) {
    return std::conditional_t<
        P == Pass::forward,
        Windows<Three, StridedThree, Five, Seven, RowWindow<T, 3, 1>, RowWindow<T, 3, 2>, RowWindow<T, 5, 1>>,
        Windows<Three, Five, Seven>>{};
  } else if constexpr (P == Pass::backward_data) {
    return Windows<Three, OtherThree, ChannelWindow<T, 3, 1, 2, 4>, ChannelWindow<T, 3, 1, 1, 4, 2>, Five, Seven,
                   RowWindow<T, 3, 1>, UpsamplingRowWindow<T>, SpacedRowWindow<T, 3>, RowWindow<T, 5, 1>, Line,
                   CausalLine>{};
  } else {
    return Windows<Three, OtherThree, StridedThree, Five, Seven, RowWindow<T, 3, 1>, RowWindow<T, 3, 2>,
                   SpacedRowWindow<T, 3>, RowWindow<T, 5, 1>, Line, CausalLine>{};
  }
}

/// For extents and alignments that leave the other windows no whole vectors. These need 4 bytes, or 4 columns.
template <class T, Pass P>
constexpr auto narrow_windows_for() {
  using Three = ChannelWindow<T, 3, 1, 1, 8, 1, 4 / sizeof(T)>;
  using StridedThree = ChannelWindow<T, 3, 2, 1, 4, 1, 4 / sizeof(T)>;
  using ShortRow = RowWindow<T, 3, 1, 1, Form::square, 4>;
  if constexpr (std::is_integral_v<T>) {
    return std::conditional_t<P == Pass::forward, Windows<ShortRow>, Windows<>>{};
  } else if constexpr (sizeof(T) == 2 && P == Pass::forward) {
    return Windows<Three, StridedThree, ShortRow>{};
  } else {
    return std::conditional_t<P == Pass::backward_data, Windows<Three>, Windows<Three, StridedThree>>{};
  }
}

template <class Window, class Functor, bool IsGradient>
class CONVOY_LOCAL SlidingKernel final : public Kernel {
  using Params = std::conditional_t<IsGradient, SlidingGradientParams<Window>, SlidingParams<Window>>;

 public:
  SlidingKernel(const Request& request, const Walk& walk)
      : walk_(walk), scratch_(scratch_for(request.problem, walk)), shared_bytes_(Params::shared_bytes(walk)) {
    // With room for one more block than was planned, some multiprocessors would take it while others stood idle.
    const std::size_t fills = request.device.shared_memory_per_multiprocessor / (kResidentBlocks<Window> + 1) + 1;
    if (IsGradient) shared_bytes_ = std::max(shared_bytes_, fills);
  }

  static std::size_t scratch_for(const Problem& problem, const Walk& walk) {
    return IsGradient ? PartialSums::workspace_bytes(problem, walk.parts) : 0;
  }

  /// Empty if the window does not fit the problem.
  static std::optional<RatedWalk> plan(const Request& request) {
    const Problem& problem = request.problem;
    const Correlation shape = Correlation(problem).with_images_as_rows();
    if (!fits(problem, shape)) return {};
    const auto filters = static_cast<int>(IsGradient ? shape.filters()
                                                     : round_up(problem.y.shape.c(), problem.y.lanes) * Window::kMerge);
    WalkNeeds needs{};
    needs.channels_last = Window::kChannelsLast;
    needs.is_gradient = IsGradient;
    needs.vectors = ceil_div(filters, Window::kChannels);
    needs.vector_bytes = Window::kChannels * size_of(problem.x.type);
    needs.lane_group = problem.x.lanes / std::max(2, Window::kChannels);
    needs.columns = Window::kColumns;
    needs.down = Window::kDown;
    needs.up = Window::kUp;
    needs.warm_up = Window::kWarmUp;
    needs.products = Window::kChannels * Window::kColumns * Window::kWeights / Window::kUp;
    const auto room = static_cast<int>(request.device.shared_memory_per_multiprocessor * 85 / 100);
    needs.resident_blocks = std::clamp(room / (Params::kStages * Params::kStageBytes), 1, kResidentBlocks<Window>);
    needs.tail = IsGradient ? 0 : 0.25;
    needs.most_parts = IsGradient ? PartialSums::most_parts(request) : INT32_MAX;
    std::optional<RatedWalk> rated = WalkPlanner(shape, needs, request.device).best();
    if (!rated) return {};
    if (static_cast<std::size_t>(Params::shared_bytes(rated->walk)) > request.device.shared_memory_per_block) return {};
    return rated;
  }

  Status load(const Device& device) const override {
    if constexpr (IsGradient) CONVOY_TRY(adder_.load(device));
    return load_kernel(kernel_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override { return {0, scratch_}; }

  Status launch(const Call& call) const override {
    const Params params(walk_, call.problem, call.args);
    const LaunchShape shape{walk_.grid(), kSlidingThreads, shared_bytes_};
    if constexpr (IsGradient) {
      CONVOY_TRY(launch_kernel(kernel_, shape, call.stream, params));
      return adder_.launch(params.sums, call.stream);
    } else {
      return launch_kernel(kernel_, shape, call.stream, params, functor_of<Functor>(call.problem));
    }
  }

 private:
  static auto kernel() {
    if constexpr (IsGradient) {
      return sliding_gradient_kernel<Window>;
    } else {
      return sliding_kernel<Window, Functor>;
    }
  }

  static bool fits(const Problem& problem, const Correlation& shape) {
    if (!Window::moves_like(shape) || shape.fan_in != Window::kMerge ||
        !RowSource<Window>::can_read(problem.x, shape.columns)) {
      return false;
    }
    if constexpr (IsGradient) {
      return RowSource<typename Window::Outputs>::can_read(problem.y, shape.columns);
    } else {
      return Params::Epilogue::can_step(problem.y, Params::line_step(shape));
    }
  }

  Walk walk_;
  std::size_t scratch_, shared_bytes_;
  decltype(kernel()) kernel_ = kernel();
  PartsAdderIf<IsGradient> adder_{};
};

template <class T, class Functor, Pass P, bool OnlyNhwc = false>
class CONVOY_LOCAL Sliding final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("depthwise_sliding", Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_fits_family(request.problem));
    if (P == Pass::backward_filter && request.options.math == Math::strict) {
      return unsupported("the math mode is strict, and a NaN in x would reach every tap of its filter");
    }
    Estimate chosen;
    try_each(windows_for<T, P>(), request, chosen);
    if (!chosen.kernel) try_each(narrow_windows_for<T, P>(), request, chosen);
    if (chosen.kernel) return chosen;
    return unsupported(
        "it has no window for this filter, stride and multiplier, or the tensors' vectors are not aligned");
  }

 private:
  template <class... Window>
  static void try_each(Windows<Window...> /*windows*/, [[maybe_unused]] const Request& request,
                       [[maybe_unused]] Estimate& chosen) {
    (try_if_compiled<Window>(request, chosen), ...);
  }

  template <class Window>
  static void try_if_compiled([[maybe_unused]] const Request& request, [[maybe_unused]] Estimate& chosen) {
    if constexpr (Window::kChannelsLast || !OnlyNhwc) {
      try_one<SlidingKernel<Window, Functor, P == Pass::backward_filter>>(request, chosen);
    }
  }

  template <class Loaded>
  static void try_one(const Request& request, Estimate& chosen) {
    const std::optional<RatedWalk> rated = Loaded::plan(request);
    if (!rated) return;
    const double seconds =
        kLaunchSeconds + seconds_for(request.device, 0.82 * rated->instructions, nominal_bytes(request.problem));
    if (chosen.kernel && chosen.seconds <= seconds) return;
    chosen = {seconds, 2 * rated->products, make_kernel<Loaded>(request, rated->walk)};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
