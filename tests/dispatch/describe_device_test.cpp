// What selection is told of a GPU, beside that GPU's data sheet.
#include <gtest/gtest.h>

#include "tests/support/specified_gpus.hpp"

namespace convoy::test {
namespace {

detail::GpuAttributes attributes_of(const std::string& name) {
  for (const SpecifiedGpu& gpu : specified_gpus()) {
    if (gpu.attributes.name == name) return gpu.attributes;
  }
  throw std::out_of_range(name);
}

TEST(DescribeDevice, GivesTheRatesOfTheDataSheets) {
  for (const SpecifiedGpu& gpu : specified_gpus()) {
    const Device device = gpu.device();
    SCOPED_TRACE(device.name);
    // A Jetson reports nothing true of its memory, so its bandwidth is judged from its size.
    const double tolerance = gpu.attributes.is_integrated ? 0.3 : 0.02;
    EXPECT_NEAR(device.bytes_per_second / 1e9, gpu.gigabytes_per_second, tolerance * gpu.gigabytes_per_second);
    // Data sheets of servers' GPUs assume another clock than the highest.
    EXPECT_NEAR(device.fp32_rate / 1e12, gpu.fp32_teraflops, 0.12 * gpu.fp32_teraflops);
    EXPECT_NEAR(device.tensor_fp16_rate / 1e12, gpu.tensor_teraflops, 0.12 * gpu.tensor_teraflops);
    EXPECT_EQ(device.build_advice, "");
  }
}

TEST(DescribeDevice, TellsProductsApartByTheirWholeNames) {
  const auto rate_as = [](detail::GpuAttributes gpu, const char* name) {
    gpu.name = name;
    return detail::describe_device(gpu, 0).tensor_int8_rate;
  };
  const detail::GpuAttributes h20 = attributes_of("NVIDIA H20");
  EXPECT_EQ(rate_as(h20, "NVIDIA H200"), 4 * rate_as(h20, "NVIDIA H20"));
  EXPECT_EQ(rate_as(h20, "NVIDIA H200"), 4 * rate_as(h20, "NVIDIA H20-3e"));
  const detail::GpuAttributes t4 = attributes_of("Tesla T4");
  for (const char* name : {"NVIDIA GeForce MX450", "NVIDIA T400 4GB", "Quadro T2000"}) EXPECT_EQ(rate_as(t4, name), 0);
  for (const char* name : {"NVIDIA GeForce RTX 2060", "NVIDIA T4G"}) EXPECT_GT(rate_as(t4, name), 0);
}

TEST(DescribeDevice, KeepsTmaClustersDependentLaunchAndWgmmaApart) {
  detail::GpuAttributes gpu = attributes_of("NVIDIA H20");
  gpu.largest_cluster = 4;
  Device device = detail::describe_device(gpu, 0);
  EXPECT_TRUE(device.has_wgmma && device.has_tma && device.has_dependent_launch);
  EXPECT_EQ(device.largest_cluster, 4);

  gpu.is_compiled_with_wgmma = false;
  device = detail::describe_device(gpu, 0);
  EXPECT_TRUE(!device.has_wgmma && !device.has_tma && device.has_dependent_launch);
  EXPECT_NE(device.build_advice.find("code=sm_90a"), std::string::npos);

  gpu.compiled_architecture = 80;
  device = detail::describe_device(gpu, 0);
  EXPECT_FALSE(device.has_dependent_launch);
  EXPECT_EQ(device.largest_cluster, 1);
}

}  // namespace
}  // namespace convoy::test
