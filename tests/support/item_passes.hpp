// The passes that the GPU runs as lists of items, so that a loop runs their arithmetic on the CPU.
#pragma once

#include "bench/common/kernels.hpp"

namespace convoy::test {

class ItemPasses final : public detail::Passes {
 public:
  [[nodiscard]] double seconds(double /*passes*/, double /*bytes*/, const Device& /*device*/) const override {
    return 0;
  }

  /// So little that small cases are cut into chunks too.
  [[nodiscard]] std::size_t largest_stage() const override { return 6000; }

  Status copy(const detail::Conversion& job, const detail::Queue& /*queue*/) const override {
    if (job.to.empty()) return {};
    CONVOY_TRY(detail::check_conversion(job));  // The GPU's kernels rely on all that it checks.
    const detail::ElementConversion each(job);
    for (std::int64_t i = 0; i < each.order.count; ++i) each(each.order[i]);
    return {};
  }

  Status run(const detail::InputPass& pass, const detail::Queue& /*queue*/) const override {
    return run_all(detail::InputPassItems(pass));
  }

  Status run(const detail::FilterFold& pass, const detail::Queue& /*queue*/) const override { return run_all(pass); }

  Status run(const detail::StatisticsPass& pass, const detail::Queue& queue) const override {
    return dev::all_cpu_kernels().passes(DataType::fp32)->run(pass, queue);
  }

 private:
  /// Backwards, since a GPU keeps no order either.
  template <class Items>
  static Status run_all(const Items& items) {
    for (std::int64_t i = items.count(); i-- > 0;) items(i);
    return {};
  }
};

}  // namespace convoy::test
