// The contests for a decoder's residual block: norm, SiLU and a convolution, twice, and then the block's input added.
#include "bench/gpu/contest.hpp"
#include "bench/gpu/floor.hpp"
#include "bench/gpu/planned.hpp"
#include "bench/gpu/reference.hpp"
#include "convoy/api/gpu_norms.hpp"

namespace convoy::bench {
namespace {

enum class Form : std::uint8_t {
  bare,     ///< The two convolutions alone.
  chained,  ///< It finds the statistics of its input as the block before left them, and leaves those of its output.
  alone,    ///< It starts with a pass over its input for those.
};

Problem half_of(const dev::Layer& layer, const Run& run, Form form, bool is_second) {
  Run fused = run;
  fused.epilogue = form == Form::bare ? "none" : "norm_silu";
  Problem problem = fused.fused_problem_of(layer);
  if (form == Form::bare) return problem;
  if (!is_second || form == Form::chained) problem.epilogue.statistics = layer.x.n() * layer.x.c();
  if (is_second) problem.epilogue.residual_before = problem.x;
  return problem;
}

Contest contest_of(const dev::Layer& layer, const Run& run, Form form) {
  constexpr std::int64_t kGroups = 32;
  const Problem problems[] = {half_of(layer, run, form, false), half_of(layer, run, form, true)};
  const auto operands =
      std::make_shared<const std::array<Operands, 2>>(std::array{Operands(problems[0]), Operands(problems[1])});
  Planned halves[] = {{problems[0], (*operands)[0], run}, {problems[1], (*operands)[1], run}};
  const std::int64_t images = layer.x.n(), channels = layer.x.c();
  const auto given = allocate(static_cast<std::size_t>(images * channels) * sizeof(Moments));
  auto* const of_input = reinterpret_cast<Moments*>(given.get());
  const int sets = (*operands)[0].sets();
  for (std::size_t set = 0; set < halves[0].sets.size(); ++set) {
    halves[1].sets[set].x = halves[0].sets[set].y;
    if (form != Form::bare) halves[1].sets[set].residual_before = halves[0].sets[set].x;
  }

  const auto find_statistics = [&](int set) {
    check(channel_statistics(problems[0].x, (*operands)[0].arguments(set).x, of_input, images * channels, stream()));
  };
  const auto launch_half = [&](int half, int set) {
    const Moments* const moments = half == 0 ? of_input : (*operands)[0].arguments(set).statistics;
    const auto [scale, shift] = (*operands)[static_cast<std::size_t>(half)].scale_and_shift(set);
    if (form != Form::bare)
      check(norm_scale_shift(Norm::group(kGroups), moments, images, channels, scale, shift, stream()));
    halves[half].launch(set);
  };
  find_statistics(0);
  const Replay replay(sets, [&](int set) {
    if (form == Form::alone) find_statistics(set);
    launch_half(0, set);
    launch_half(1, set);
  });

  check_statistics(problems[0].x, halves[0].sets[0].x, of_input);
  for (const Planned& half : halves) {
    const Problem& problem = half.plan.problem();
    const Arguments& args = half.sets[0];
    check_error(reference_of(problem, args).worst_error(problem.y, args.y, 1, 0), half.plan, run);
    if (problem.epilogue.statistics) check_statistics(problem.y, args.y, args.statistics);
  }
  Contestant side{halves[0].plan.algorithm(), halves[0].plan.workspace_bytes(), replay, {operands, given}};
  for (const Planned& half : halves) side.kept.insert(side.kept.end(), half.memory.begin(), half.memory.end());
  return {side, {}, 2 * floor_seconds(nominal_bytes(problems[0]), nominal_operations(problems[0]), run.dtype)};
}

}  // namespace

Result<std::vector<Entry>> block_entries(const Run& run) {
  const Result<std::vector<dev::Layer>> layers = run.layers();
  CONVOY_TRY(layers.status());
  std::vector<Entry> entries;
  for (const dev::Layer& layer : *layers) {
    if (layer.x != layer.y() || layer.x.elements() == 0)
      return detail::invalid(layer.name, " changes its input's extents or is empty; a residual block needs them kept");
    for (const auto& [suffix, form] :
         {std::pair(":bare", Form::bare), {":chained", Form::chained}, {":alone", Form::alone}})
      entries.push_back(
          {layer.name + suffix, 1, layer.x.n(), [layer, run, form = form] { return contest_of(layer, run, form); }});
  }
  return entries;
}

}  // namespace convoy::bench
