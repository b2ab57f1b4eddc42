// channel_statistics() and norm_scale_shift() on the GPU, against the CPU's, which tests/cpu/fusions_test.cpp checks.
#include "convoy/api/gpu_norms.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "convoy/api/cpu_norms.hpp"
#include "tests/support/case.hpp"

namespace convoy::test {
namespace {

class GpuNorms : public OnGpu {
 protected:
  template <class T>
  static std::vector<T> downloaded(const GuardedBytes& bytes) {
    const Bytes raw = bytes.download();
    std::vector<T> values(raw.size() / sizeof(T));
    std::memcpy(values.data(), raw.data(), raw.size());
    return values;
  }

  static void check(const Storage& storage, const Index& extents, double mean) {
    Random random(1);
    Array values(extents);
    for (double& value : values.values) value = round_to(storage.type, mean + uniform(random, -1000, 1000) / 577.0);
    Buffer on_gpu(gpu(), Buffer::Kind::tensor, storage, extents), on_cpu(cpu(), Buffer::Kind::tensor, storage, extents);
    on_gpu.write(values);
    on_cpu.write(values);

    const std::int64_t images = extents[0], channels = extents[1], count = images * channels;
    const auto size = static_cast<std::size_t>(count);
    const Norm norm = channels % 4 == 0 ? Norm::group(4) : Norm::batch();
    const GuardedBytes moments(gpu(), size * sizeof(Moments)), scale(gpu(), size * 4), shift(gpu(), size * 4);
    const auto queue = [&] {
      auto* const found = reinterpret_cast<Moments*>(moments.data());
      CONVOY_TRY(channel_statistics(on_gpu.tensor(), on_gpu.data(), found, count, gpu().stream()));
      return norm_scale_shift(norm, found, images, channels, reinterpret_cast<float*>(scale.data()),
                              reinterpret_cast<float*>(shift.data()), gpu().stream());
    };
    ASSERT_TRUE(is_ok(gpu().captured(queue)));
    const Bytes first = moments.download();
    ASSERT_TRUE(is_ok(queue()));
    EXPECT_TRUE(moments.download() == first) << "the second run gave other bits";

    CpuContext context;
    const std::vector<Moments> found = downloaded<Moments>(moments);
    std::vector<Moments> wanted(size);
    std::vector<float> wanted_scale(size), wanted_shift(size);
    ASSERT_TRUE(is_ok(channel_statistics(on_cpu.tensor(), on_cpu.data(), wanted.data(), count, context)));
    ASSERT_TRUE(is_ok(
        norm_scale_shift(norm, found.data(), images, channels, wanted_scale.data(), wanted_shift.data(), context)));
    const std::vector<float> found_scale = downloaded<float>(scale), found_shift = downloaded<float>(shift);
    for (std::size_t i = 0; i < size && !HasFailure(); ++i) {
      EXPECT_NEAR(found[i].mean, wanted[i].mean, 2e-7 * (std::fabs(mean) + 1));
      EXPECT_FLOAT_EQ(found[i].variance, wanted[i].variance);
      EXPECT_FLOAT_EQ(found_scale[i], wanted_scale[i]);
      EXPECT_FLOAT_EQ(found_shift[i], wanted_shift[i]);
    }
  }
};

TEST_F(GpuNorms, EveryLayoutAndSizeOfPlane) {
  for (const Index& extents :
       {Index{2, 40, 96, 100}, Index{3, 7, 61, 67}, Index{5, 260, 2, 2}, Index{1, 4, 300, 400}}) {
    for (const Layout layout : kLayouts) {
      for (const DataType type : {DataType::fp32, DataType::bf16, DataType::int8}) {
        SCOPED_TRACE(detail::text(type, " ", layout, " ", extents[1]));
        Storage storage;
        storage.type = type;
        storage.layout = layout;
        if (type == DataType::bf16 && extents[0] == 2) storage.gaps = {4, 4, 4, 4};
        check(storage, extents, type == DataType::fp32 ? 1000 : 3);
      }
    }
  }
}

}  // namespace
}  // namespace convoy::test
