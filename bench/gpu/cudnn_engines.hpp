// Everything in cuDNN that might run a convolution.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <cudnn.h>

#include "convoy/core/problem.hpp"

namespace convoy::bench {

struct BuiltEngine {
  std::size_t workspace_bytes = 0;
  std::function<void(cudnnHandle_t, const Arguments&)> run;  ///< Empty if cuDNN refused.
};

struct Engine {
  std::string name;  ///< The same in every run: e47:3=1 is engine 47 with knob 3 at 1, and a1 is legacy algorithm 1.
  std::function<BuiltEngine(cudnnHandle_t)> build;
};

/// `true_fp32` leaves out whatever would use TF32 or narrow the inputs.
std::vector<Engine> graph_engines(cudnnHandle_t handle, const Problem& problem, bool true_fp32);
std::vector<Engine> legacy_engines(const Problem& problem, bool true_fp32);

}  // namespace convoy::bench
