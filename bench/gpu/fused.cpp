// The contests for a first layer that starts from images. They are an eighth larger than their windows at most, and
// half of them are mirrored.
#include <cmath>

#include "bench/common/kernels.hpp"
#include "bench/gpu/floor.hpp"
#include "bench/gpu/images.hpp"
#include "bench/gpu/preprocessing.hpp"
#include "convoy/convoy.hpp"

namespace convoy::bench {
namespace {

enum class Form : std::uint8_t { fused, two_calls, first_call };

class Stem {
 public:
  Stem(const dev::Layer& layer, const Run& run)
      : frames_{layer.name, layer.x.h(), layer.x.h() * 9 / 8, layer.x.w(), layer.x.w() * 9 / 8, layer.x.c(),
                layer.x,    0.5},
        sets_(sets_for(frames_.window_bytes() + TensorDesc(run.type(), run.tensor_layout(), layer.y()).span_bytes())),
        images_(frames_, sets_),
        problem_(problem_of(layer, run)),
        x_(problem_.x.span_bytes(), sets_),
        w_(problem_.w.span_bytes(), 1),
        y_(problem_.y.span_bytes(), sets_) {
    fill_random(w_[0], problem_.w.type, problem_.w.span(), 2);
  }

  Contest contest(Form form, const Run& run) {
    Options options;
    options.filter_is_prepared = true;
    const Result<Plan> plain = make_plan(problem_, dev::all_gpu_kernels(run.type()), options);
    check(plain.status());
    Arguments args = arguments_for(*plain);
    const auto two_calls = [&](int set) {
      check(crop_mirror_normalize(images_.on_device(set), problem_.x, x_[set], images_.normalize(), stream()));
      args.x = x_[set];
      args.y = y_[set];
      if (form != Form::first_call) check(plain->run(args, stream()));
    };
    const std::size_t written = (form == Form::first_call ? problem_.x : problem_.y).span_bytes();
    const double floor = floor_seconds(static_cast<double>(frames_.window_bytes() + written),
                                       form == Form::first_call ? 0 : nominal_operations(problem_), run.dtype);
    if (form != Form::fused) {
      const Replay replay(sets_, two_calls);
      x_.check_against(images_.expected(problem_.x), problem_.x);
      return {{form == Form::two_calls ? plain->algorithm() : "crop_mirror_normalize", 0, replay, {}}, {}, floor};
    }

    two_calls(0);
    const Expected expected = values_of(problem_.y, y_[0]);
    y_ = Buffers(problem_.y.span_bytes(), sets_);
    const Result<ImagePlan> plan = make_image_plan(problem_, images_.normalize(), dev::all_image_kernels(), options);
    check(plan.status());
    args = arguments_for(*plan);
    const Replay replay(sets_, [&](int set) {
      args.y = y_[set];
      check(plan->run(images_.on_device(set), args, stream()));
    });
    y_.check_against(expected, problem_.y);
    return {{plan->algorithm(), 0, replay, {}}, {}, floor};
  }

 private:
  [[nodiscard]] Problem problem_of(const dev::Layer& layer, const Run& run) const {
    const auto products = static_cast<float>(layer.w.c() * layer.w.r() * layer.w.s());
    Problem problem = run.problem_of(layer);
    problem.x = images_.output(run.type(), run.tensor_layout());
    if (is_integer(run.type())) problem.epilogue.alpha = 0.25F / std::sqrt(products);
    return problem;
  }

  template <class AnyPlan>
  Arguments arguments_for(const AnyPlan& plan) {
    const std::size_t bytes = plan.prepared_filter_bytes();
    const auto prepared = plan.prepare_filter(w_[0], kept_.emplace_back(allocate(bytes)).get(), bytes, stream());
    check(prepared.status());
    Arguments args;
    args.prepared_filter = *prepared;
    args.workspace_bytes = plan.workspace_bytes();
    args.workspace = kept_.emplace_back(allocate(args.workspace_bytes)).get();
    return args;
  }

  ImageLayer frames_;
  int sets_;
  Images images_;
  Problem problem_;
  Buffers x_, w_, y_;
  std::vector<std::shared_ptr<char>> kept_;
};

}  // namespace

Result<std::vector<Entry>> fused_entries(const Run& run) {
  const Result<std::vector<dev::Layer>> layers = layers_with_input(run);
  CONVOY_TRY(layers.status());
  std::vector<Entry> entries;
  for (const dev::Layer& layer : *layers) {
    const auto add = [&](const char* suffix, Form form) {
      entries.push_back({layer.name + suffix, 1, layer.x.n(), [layer, run, form] {
                           const auto stem = std::make_shared<Stem>(layer, run);
                           Contest contest = stem->contest(form, run);
                           contest.convoy.kept = {stem};
                           return contest;
                         }});
    };
    add(":fused", Form::fused);
    add(":two_calls", Form::two_calls);
    add(":cmn", Form::first_call);
  }
  return entries;
}

}  // namespace convoy::bench
