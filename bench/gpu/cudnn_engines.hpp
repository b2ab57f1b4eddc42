// Everything in cuDNN that might run a convolution.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <cudnn.h>

#include "bench/deadlines.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::bench {

struct BuiltEngine {
  std::size_t workspace_bytes = 0;
  std::function<void(cudnnHandle_t, const Arguments&)> run;  ///< Empty if cuDNN refused.
};

struct Engine {
  std::string name;  ///< The same in every run: e47:3=1 is engine 47 with knob 3 at 1, and a1 is legacy algorithm 1.
  std::function<BuiltEngine(cudnnHandle_t)> build;
  bool sums_directly = true;  ///< It is neither Winograd nor FFT.
};

/// `true_fp32` leaves out whatever would use TF32 or narrow the inputs.
std::vector<Engine> graph_engines(cudnnHandle_t handle, const Problem& problem, bool true_fp32);
std::vector<Engine> legacy_engines(const Problem& problem, bool true_fp32);

/// For a forward problem with its bias, and any leaky ReLU and residual after that, as one graph of operations.
std::vector<Engine> fused_engines(cudnnHandle_t handle, const Problem& problem);

/// The handle that runs engines, on the benchmark's stream.
cudnnHandle_t cudnn_handle();

/// Side by side, because some engines are compiled on the spot. One that misses a deadline has no value.
std::vector<std::optional<BuiltEngine>> build_all(const std::vector<Engine>& engines, JobDeadlines deadlines = {});

/// The file has a line for each search: the key, a tab and the engine's name. A line that fits nothing costs a search.
std::string remembered_engine(const std::string& path, const std::string& key);
void remember_engine(const std::string& path, const std::string& key, const std::string& name);

}  // namespace convoy::bench
