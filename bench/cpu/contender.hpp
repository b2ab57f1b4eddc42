// One way to compute a layer, made ready to be timed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "bench/common/shape_table.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

/// A layer with data that FP16 holds exactly, so that every contender gets the same numbers.
struct Workload {
  dev::Layer layer;
  bool is_nhwc;             ///< With a KRSC filter. Otherwise NCHW, with KCRS.
  std::vector<float> x, w;  ///< In those layouts.
  std::vector<float> bias;  ///< If there is one, ReLU follows it.
};

struct Contender {
  std::string algorithm;
  std::function<Status()> run;
  std::function<float(std::int64_t)> output;  ///< By its index in memory.
};

/// Aligned as oneDNN likes it.
inline std::shared_ptr<void> allocate(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{4096};
  return {::operator new(bytes, kAlignment), [](void* memory) { ::operator delete(memory, kAlignment); }};
}

/// In FP32, with its weights reordered beforehand. Unsupported if the program was built without oneDNN.
Result<Contender> make_onednn_contender(const Workload& workload);

}  // namespace convoy::bench
