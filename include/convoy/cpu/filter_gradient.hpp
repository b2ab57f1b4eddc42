// The filter gradient, on the forward pass's tiles: the pixels of dy are the steps of each sum. One task computes some
// weights from all pixels, in an order that is fixed, so threads need no workspace and do not change the result.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/cpu/shape_kind.hpp"
#include "convoy/cpu/shares.hpp"
#include "convoy/cpu/vector/select.hpp"

namespace convoy::detail::cpu {

/// One task's sums. A run is one block of pixels. FP32 adds up some runs, and FP64 the rest, within the error bound.
class GradientSumsInRuns {
 public:
  static constexpr std::int64_t kRunsInFp32 = 200, kMostRunPixels = 200;

  /// How many sums there is room for.
  static std::int64_t capacity(std::int64_t runs) { return runs > kRunsInFp32 ? kFloats / 3 : kFloats; }

  explicit GradientSumsInRuns(std::int64_t count) : count_(count) {}

  /// Call it before each run. It says whether the run adds to the sums or replaces them.
  bool start_run() {
    if (runs_ > 0 && runs_ % kRunsInFp32 == 0) fold();
    return runs_++ % kRunsInFp32 != 0;
  }

  /// Leaves alpha times the whole sums in data().
  void finish(float alpha) {
    if (runs_ > kRunsInFp32) {
      fold();
      for (std::int64_t i = 0; i < count_; ++i) sums_[i] = static_cast<float>(load_element<double>(&sums_[count_], i));
    }
    for (std::int64_t i = 0; i < count_ && alpha != 1; ++i) sums_[i] *= alpha;
  }

  float* data() { return sums_.data(); }

 private:
  static constexpr std::int64_t kFloats = 8192;

  void fold() { add_to_totals(&sums_[count_], sums_.data(), count_, runs_ == kRunsInFp32, false); }

  alignas(kCacheLineBytes) std::array<float, kFloats> sums_;
  std::int64_t count_, runs_ = 0;
};

/// What the two kernels share.
struct GradientKernel : Kernel {
  static constexpr std::int64_t kPatchFloats = 18 * 1024;  ///< For x and dy together.

  Geometry g;
  std::int64_t lanes, tile_width, inputs, outputs;  ///< The last two count a group's channels.
  Routines routines;
  double cycles = 0;

  GradientKernel(const Problem& problem, InstructionSet set, const Routines& own)
      : g(geometry_of(problem)),
        lanes(traits_of(set).lanes),
        tile_width(lanes * traits_of(set).tile_vectors),
        inputs(g.c / g.groups),
        outputs(g.k / g.groups),
        routines(own) {}

  /// Takes `lines` lines of `count` finished sums to dw or dbias.
  void store(const GradientAccessor& to, DataType type, void* data, std::int64_t offset, std::int64_t line,
             std::int64_t step, const Sums& sums) const {
    char* const start = static_cast<char*>(data) + (offset * size_of(type));
    if (to.accumulates) routines.add(type, {sums.values, sums.pitch, 1, start, line, step, sums.lines, sums.length}, 1);
    routines.store(type, {start, line, step, sums.values, sums.pitch, 1, sums.lines, sums.length});
  }
};

/// A matrix product for each group. Rows are dy's channels. Columns are (r, s, c), and one more for the bias, whose
/// inputs are all 1.
class DenseGradientKernel final : public GradientKernel {
 public:
  DenseGradientKernel(const Problem& problem, InstructionSet set, const Routines& own)
      : GradientKernel(problem, set, own),
        weights_(inputs * g.r * g.s),
        columns_(weights_ + (problem.filter_gradient.bias ? 1 : 0)),
        panel_width_(round_up(even_part(columns_, tile_width), lanes)),
        pixels_(g.n * g.p * g.q),
        depth_(even_part(pixels_, kMostDepth)),
        most_rows_(std::min(GradientSumsInRuns::capacity(ceil_div(pixels_, depth_)) / panel_width_, kMostRows) /
                   kTileRows * kTileRows) {
    const double vectors = static_cast<double>(pixels_) * g.groups * ceil_div(columns_, lanes);
    cycles = vectors * ((0.6 * round_up(outputs, 3)) + (inputs < lanes ? 2 * lanes : 4));
  }

  Status launch(const Call& call) const override {
    const std::int64_t panels = ceil_div(columns_, panel_width_), tiles = ceil_div(outputs, kTileRows);
    const std::int64_t threads = useful_threads(cycles, call.threads->count());
    const std::int64_t parts = std::clamp(ceil_div(threads, g.groups * panels), ceil_div(outputs, most_rows_), tiles);
    for_each_task(*call.threads, cycles, g.groups * parts * panels, [&](std::int64_t task) {
      const Range own = Range{0, tiles}.part(task / panels % parts, parts);
      const std::int64_t column = task % panels * panel_width_;
      run(call, task / panels / parts, {own.begin * kTileRows, std::min(own.end * kTileRows, outputs)},
          {column, std::min(column + panel_width_, columns_)});
    });
    return {};
  }

 private:
  static constexpr std::int64_t kMostDepth = 98, kMostRows = 120;  // The panel of x stays in the first-level cache.
  static_assert(kMostDepth * (kMostRows + 64) <= kPatchFloats && kMostDepth <= GradientSumsInRuns::kMostRunPixels);

  /// Calls body(first column of the panel, its weight as {-, c, r, s}, channels) for each tap that the columns hold.
  template <class Body>
  void for_each_tap(Range columns, const Body& body) const {
    Coordinates at{0, columns.begin % inputs, columns.begin / inputs / g.s, columns.begin / inputs % g.s};
    for (std::int64_t column = columns.begin, end = std::min(columns.end, weights_); column < end; at.c = 0) {
      const std::int64_t channels = std::min(inputs - at.c, end - column);
      body(column - columns.begin, at, channels);
      column += channels;
      if (++at.w == g.s) at = {0, 0, at.h + 1, 0};
    }
  }

  /// Fills the panel's lines for a part of one row of dy.
  void load_inputs(Gatherer& x, float* lines, std::int64_t width, const Block& part, std::int64_t group,
                   Range columns) const {
    for_each_tap(columns, [&](std::int64_t column, const Coordinates& tap, std::int64_t channels) {
      const std::int64_t row = input_of(g.rows, part.row, tap.h);
      const std::int64_t left = input_of(g.columns, part.column, tap.w);
      const Range inside =
          row >= 0 && row < g.h ? Range{0, g.w}.hits(left, g.columns.stride, part.columns) : Range{0, 0};
      for (const Range padding : {Range{0, inside.begin}, Range{inside.end, part.columns}}) {
        for (std::int64_t i = padding.begin; i < padding.end; ++i)
          std::fill_n(lines + (i * width) + column, channels, 0.0F);
      }
      if (inside.size() == 0) return;
      x({reinterpret_cast<char*>(lines + (inside.begin * width) + column), 1, width},
        {part.n, (group * inputs) + tap.c, row, left + (inside.begin * g.columns.stride)}, inside.size(),
        g.columns.stride, channels);
    });
  }

  void run(const Call& call, std::int64_t group, Range rows, Range columns) const {
    Gatherer x{{call.problem.x, call.args.x}, routines.to_lanes},
        dy{{call.problem.y, call.args.dy}, routines.to_broadcast};
    const std::int64_t width = round_up(columns.size(), lanes), first_output = (group * outputs) + rows.begin;
    alignas(kCacheLineBytes) std::array<float, kPatchFloats> patch;
    float* const factors = &patch[depth_ * width];
    for (std::int64_t i = 0; i < depth_ && columns.begin + width > weights_; ++i) {
      std::fill(&patch[(i * width) + weights_ - columns.begin], &patch[(i + 1) * width], 1.0F);
    }
    const bool is_planar = channel_step(dy.x.addressing) != 1;
    const std::int64_t channel_pitch = is_planar ? depth_ : 1, pixel_pitch = is_planar ? 1 : rows.size();
    std::array<std::int64_t, kMostRows> windows;
    std::array<std::int32_t, kMostDepth> steps;
    for (std::int64_t i = 0; i < kMostRows; ++i) windows[i] = std::min(i, rows.size() - 1) * channel_pitch * 4;
    for (std::int64_t i = 0; i < depth_; ++i) steps[i] = static_cast<std::int32_t>(i * pixel_pitch * 4);

    GradientSumsInRuns sums(round_up(rows.size(), kTileRows) * width);
    Tile tile{};
    tile.pitch = width;
    tile.input = reinterpret_cast<const char*>(factors);
    tile.filter = tile.ahead = reinterpret_cast<const char*>(patch.data());
    tile.steps = steps.data();
    Block part{};
    for (std::int64_t first = 0; first < pixels_; first += depth_) {
      tile.depth = std::min(depth_, pixels_ - first);
      for (std::int64_t i = 0; i < tile.depth; i += part.columns) {
        const std::int64_t line = (first + i) / g.q, column = (first + i) % g.q;
        part = {line / g.p, line % g.p, column, 1, std::min(g.q - column, tile.depth - i)};
        load_inputs(x, &patch[i * width], width, part, group, columns);
        dy({reinterpret_cast<char*>(factors + (i * pixel_pitch)), channel_pitch, pixel_pitch},
           {part.n, first_output, part.row, part.column}, part.columns, 1, rows.size());
      }
      tile.adds = sums.start_run();
      for (std::int64_t row = 0; row < rows.size(); row += kTileRows) {
        tile.windows = &windows[row];
        tile.sums = sums.data() + (row * width);
        routines.tile(Mapping::channels, std::min<std::int64_t>(rows.size() - row, kTileRows), width / lanes)(tile);
      }
    }

    const GradientAccessor to(call.problem, call.args);
    const Addressing& dw = to.filter.addressing;
    sums.finish(to.alpha);
    for_each_tap(columns, [&](std::int64_t column, const Coordinates& tap, std::int64_t channels) {
      store(to, to.filter.type, to.dw, to.filter.offset({first_output, tap.c, tap.h, tap.w}), dw.outer, dw.channel,
            {sums.data() + column, rows.size(), channels, width, true});
    });
    if (columns.end <= weights_) return;
    store(to, to.bias_type, to.dbias, first_output, 1, 1,
          {sums.data() + weights_ - columns.begin, rows.size(), 1, width, true});
  }

  std::int64_t weights_, columns_, panel_width_, pixels_, depth_, most_rows_;
};

/// A correlation of x with dy for its filter, whose output is dw. Each line of sums is one row of dw, for one member of
/// each lane's group. The bias has a last line.
class DepthwiseGradientKernel final : public GradientKernel {
 public:
  DepthwiseGradientKernel(const Problem& problem, InstructionSet set, const Routines& own)
      : GradientKernel(problem, set, own),
        rows_{g.rows, g.h},
        columns_{g.columns, g.w},
        in_place_(inputs == 1 && can_slide_in_place(problem.x, inputs, lanes) &&
                  can_slide_in_place(problem.y, inputs, lanes)),
        width_(round_up(even_part(g.c, in_place_ ? tile_width : 2 * lanes), lanes)),
        block_columns_(even_part(g.q, GradientSumsInRuns::kMostRunPixels)),
        block_rows_(even_part(g.p, GradientSumsInRuns::kMostRunPixels / block_columns_)),
        task_rows_(g.r) {
    while (!fits() && (block_rows_ > 1 || task_rows_ > 1 || block_columns_ > 1)) {
      std::int64_t& of_block = block_rows_ > 1 ? block_rows_ : block_columns_;
      std::int64_t& cut = task_rows_ > block_rows_ || (task_rows_ > 1 && !sums_fit()) ? task_rows_ : of_block;
      cut = ceil_div(cut, 2);
    }
    const double vectors = static_cast<double>(g.n) * g.p * g.q * ceil_div(g.c, lanes);
    cycles = vectors * (((inputs > 1 ? 0.9 : 0.7) * g.r * inputs * round_up(g.s, 3)) + (in_place_ ? 0 : lanes));
  }

  [[nodiscard]] bool fits() const {
    const std::int64_t entries = rows_.stored(block_rows_, task_rows_) * columns_.stored(block_columns_, g.s);
    return sums_fit() && (in_place_ || (entries + (block_rows_ * block_columns_)) * width_ <= kPatchFloats);
  }

  Status launch(const Call& call) const override {
    const std::int64_t panels = ceil_div(g.c, width_), threads = useful_threads(cycles, call.threads->count());
    const std::int64_t parts = std::clamp(ceil_div(threads, panels), ceil_div(g.r, task_rows_), g.r);
    for_each_task(*call.threads, cycles, panels * parts, [&](std::int64_t task) {
      const std::int64_t first = task / parts * width_;
      run(call, {first, std::min(first + width_, g.c)}, Range{0, g.r}.part(task % parts, parts));
    });
    return {};
  }

 private:
  [[nodiscard]] bool sums_fit() const {
    const std::int64_t runs = g.n * ceil_div(g.p, block_rows_) * ceil_div(g.q, block_columns_);
    return ((task_rows_ * inputs * g.s) + 1) * width_ <= GradientSumsInRuns::capacity(runs);
  }

  void run(const Call& call, Range channels, Range tap_rows) const {
    const GradientAccessor to(call.problem, call.args);
    const std::int64_t width = round_up(channels.size(), lanes), line = g.s * width, lines = tap_rows.size() * inputs;
    alignas(kCacheLineBytes) std::array<float, kPatchFloats> patch;
    if (width > channels.size()) patch.fill(0);  // Stray subnormal numbers in surplus lanes would be slow.
    const auto room = [&](std::int64_t start) { return in_place_ ? nullptr : reinterpret_cast<char*>(&patch[start]); };
    GridLoader dy{{{}, g.p}, {{}, g.q}, {{call.problem.y, call.args.dy}, routines.to_lanes}, room(0)};
    GridLoader x{rows_,
                 columns_,
                 {{call.problem.x, call.args.x}, routines.to_lanes},
                 room(block_rows_ * block_columns_ * width)};
    const bool sums_bias = to.dbias != nullptr && tap_rows.begin == 0;
    std::array<float, kMostTileWidth> ones;
    for (std::int64_t i = 0; i < width; ++i)
      store_real(ones.data(), i, in_place_ ? dy.gather.x.type : DataType::fp32, {}, 1);

    GradientSumsInRuns sums((lines * line) + (sums_bias ? width : 0));
    const SlideRoutine multiply = in_place_ ? routines.slide_in_place : routines.slide;
    const std::int64_t down = ceil_div(g.p, block_rows_), across = ceil_div(g.q, block_columns_);
    for (std::int64_t i = 0; i < g.n * down * across; ++i) {
      const std::int64_t row = i / across % down * block_rows_, column = i % across * block_columns_;
      const Block block{i / across / down, row, column, std::min(block_rows_, g.p - row),
                        std::min(block_columns_, g.q - column)};
      const Grid factors = dy.load(block, {0, 1}, 1, channels, width),
                 grid = x.load(block, tap_rows, g.s, channels, width);
      // Until x's steps are set, every term is dy times 1.
      Slide slide{{sums.data() + (lines * line), width, sums.start_run(), nullptr, nullptr},
                  reinterpret_cast<const char*>(ones.data()),
                  0,
                  0,
                  0,
                  0,
                  1,
                  factors.data,
                  factors.row_pitch,
                  0,
                  factors.column_pitch,
                  1,
                  width / lanes,
                  block.rows,
                  block.columns,
                  inputs,
                  0,
                  1,
                  nullptr,
                  0,
                  nullptr};
      if (sums_bias) multiply(slide);
      slide.row_step = rows_.per_output * grid.row_pitch;
      slide.first = -grid.columns.begin * grid.column_pitch;
      slide.pixel_step = columns_.per_tap * grid.column_pitch;
      slide.tap_step = columns_.per_output * grid.column_pitch;
      slide.row_bytes = grid.columns.size() * grid.column_pitch;
      slide.pixels = g.s;
      for (std::int64_t j = 0; j < lines; ++j) {
        const std::int64_t entry = j / inputs * rows_.per_tap;
        const Range inside = grid.rows.hits(entry, rows_.per_output, block.rows);
        slide.rows = inside.size();
        if (slide.rows > 0) {
          slide.input = grid.data + ((entry + (inside.begin * rows_.per_output) - grid.rows.begin) * grid.row_pitch);
          slide.filter = factors.data + (inside.begin * factors.row_pitch);
        }
        slide.first_member = j % inputs;
        slide.sums = sums.data() + (j * line);
        multiply(slide);
      }
    }

    sums.finish(to.alpha);
    for (std::int64_t j = 0; j < lines; ++j) {
      store(to, to.filter.type, to.dw, to.filter.offset({channels.begin, j % inputs, tap_rows.begin + (j / inputs), 0}),
            to.filter.addressing.column, to.filter.addressing.outer,
            {sums.data() + (j * line), g.s, channels.size(), width, true});
    }
    if (sums_bias)
      store(to, to.bias_type, to.dbias, channels.begin, 0, 1,
            {sums.data() + (lines * line), 1, channels.size(), width, true});
  }

  GridAxis rows_, columns_;
  bool in_place_;  ///< Larger groups read each input so often that a compact copy is faster.
  std::int64_t width_, block_columns_, block_rows_, task_rows_;
};

template <class T>
class TiledGradient final : public Algorithm {
 public:
  TiledGradient(ShapeKind kind, InstructionSet set) : kind_(kind), set_(set) {}

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, NoFunctor>(algorithm_for(kind_), Role::tuned, Pass::backward_filter,
                                        Feature::groups | Feature::bias_gradient);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    if (problem.x.empty()) return unsupported("x is empty");
    const auto offer = [&](const auto& kernel) {
      return Estimate{kernel->cycles / request.device.clock_hz, nominal_operations(problem), kernel};
    };
    if (kind_ != ShapeKind::depthwise)
      return offer(std::make_shared<const DenseGradientKernel>(problem, set_, routines_for<T, true>(set_)));
    if (!can_slide(geometry_of(problem), traits_of(set_).lanes)) {
      return unsupported("it is for groups with equally many inputs and outputs, which divide a vector");
    }
    const auto kernel = std::make_shared<const DepthwiseGradientKernel>(problem, set_, routines_for<T, true>(set_));
    if (!kernel->fits()) return unsupported("one row of the filter does not fit in its buffers");
    return offer(kernel);
  }

 private:
  ShapeKind kind_;
  InstructionSet set_;
};

}  // namespace convoy::detail::cpu
