// One kernel of each kind, and every type at least once. .ci/toolchains compiles this in many ways, and nothing runs
// it.
#include <cstdint>

#include <convoy/convoy.hpp>

namespace convoy::test {

using namespace detail;
using namespace detail::gpu;

// NOLINTBEGIN(misc-use-internal-linkage): nothing calls these, so the compiler would drop them
struct Negate {
  __device__ float operator()(float value, Coordinates /*at*/) const { return -value; }
};

void add_one_of_each(Kernels::Algorithms& list) {
  namespace gemm = dense;
  namespace gradient = dense::wgrad;
  constexpr Pass kForward = Pass::forward;
  add_algorithms<Direct<Half, Negate>, DirectFilterGradient<BFloat16>>(list);
  add_methods<few_channel::FewChannel<few_channel::TensorCoreMma<Half>, NoFunctor, few_channel::ImageSource>>(list);
  add_methods<gemm::HopperMethod<Half, 64, gemm::Feed::direct, NoFunctor, kForward>,
              gemm::LeanMethod<Half, 96, gemm::Lean::split, NoFunctor, kForward>,
              gemm::SmallMethod<std::int8_t, gemm::SmallTile<32, 16, gemm::SmallInput::matrix>, NoFunctor>,
              gemm::PortableMethod<gemm::PortableTile<gemm::TensorCoreMma<Half>, 64, 64>, NoFunctor, kForward>>(list);
  add_methods<gradient::Hopper<OnTensorCores<BFloat16>, 64>, gradient::Portable<OnTensorCores<Half>, 64, 64>>(list);
  add_methods<winograd::Winograd<winograd::CompensatedMma, NoFunctor>>(list);
  add_methods<grouped::Correlation<OnTensorCores<BFloat16>, 16, NoFunctor, kForward>>(list);
  add_methods<depthwise::Tiled<std::int8_t, NoFunctor, kForward, true>, depthwise::Banded<Half, NoFunctor, kForward>>(
      list);
  add_methods<gemm::PortableMethod<gemm::PortableTile<gemm::TensorCoreMma<E4M3>, 64, 64>, NoFunctor, kForward>>(list);
  family::Cudnn::add_to<kForward, Half, NoFunctor>(list);
}

Status convert_and_preprocess(const ImageBatch& images, const Tensor<__half, NCHW>& x, const Tensor<float, NHWC>& y) {
  CONVOY_TRY(crop_mirror_normalize(images, x, Normalize{}));
  return convoy::convert(x, y);
}
// NOLINTEND(misc-use-internal-linkage)

}  // namespace convoy::test
