// Times work by replaying it from a graph: launched one by one, small kernels would all show the host's time.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <mutex>

#include "convoy/core/stopwatch.hpp"
#include "convoy/gpu/runtime/cuda_call.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Each context of the driver has one. It is never destroyed, because a cuDNN handle remembers the last stream that it
/// used.
struct TimingStream {
  std::mutex turn;  ///< Threads that timed at once would disturb each other.
  cudaStream_t stream = nullptr;
  cudaEvent_t start = nullptr, stop = nullptr;
};

class GraphStopwatch final : public Stopwatch {
 public:
  static Result<std::shared_ptr<Stopwatch>> make(TimingStream& timing) {
    std::shared_ptr<Stopwatch> made = std::make_shared<GraphStopwatch>(timing);
    CONVOY_TRY(cuda_call("creating a stream for tuning", [&] {
      cudaError_t error = cudaSuccess;
      if (timing.stream == nullptr) error = cudaStreamCreateWithFlags(&timing.stream, cudaStreamNonBlocking);
      if (error == cudaSuccess && timing.start == nullptr) error = cudaEventCreate(&timing.start);
      if (error == cudaSuccess && timing.stop == nullptr) error = cudaEventCreate(&timing.stop);
      return error;
    }));
    return made;
  }

  explicit GraphStopwatch(TimingStream& timing) : timing_(timing), turn_(timing.turn) {}

  [[nodiscard]] Stream stream() const override { return timing_.stream; }

  CONVOY_COLD Result<double> seconds(int calls, const std::function<Status()>& work) override {
    const Result<Graph> graph = capture(calls, work);
    CONVOY_TRY(graph.status());
    double best = HUGE_VAL;
    for (int round = 0; round < kRounds; ++round) {
      float milliseconds = 0;
      CONVOY_TRY(cuda_call("timing a kernel", [&] {
        cudaError_t error = cudaEventRecord(timing_.start, stream());
        if (error == cudaSuccess) error = cudaGraphLaunch(graph->get(), stream());
        if (error == cudaSuccess) error = cudaEventRecord(timing_.stop, stream());
        if (error == cudaSuccess) error = cudaEventSynchronize(timing_.stop);
        return error == cudaSuccess ? cudaEventElapsedTime(&milliseconds, timing_.start, timing_.stop) : error;
      }));
      best = std::min(best, milliseconds * 1e-3);
    }
    return best / calls;
  }

 private:
  using Graph = std::shared_ptr<CUgraphExec_st>;

  CONVOY_COLD Result<Graph> capture(int calls, const std::function<Status()>& work) const {
    const char* const what = "capturing a kernel for tuning";
    CONVOY_TRY(cuda_call(what, [&] { return cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed); }));
    Status queued;
    for (int call = 0; call < calls && queued.ok(); ++call) queued = work();
    cudaGraph_t captured = nullptr;
    CONVOY_TRY(cuda_call(what, [&] { return cudaStreamEndCapture(stream(), &captured); }));
    const std::shared_ptr<CUgraph_st> owner(captured, cudaGraphDestroy);
    CONVOY_TRY(queued);
    cudaGraphExec_t executable = nullptr;
    CONVOY_TRY(cuda_call(what, [&] { return cudaGraphInstantiate(&executable, captured, 0); }));
    return Graph(executable, cudaGraphExecDestroy);
  }

  TimingStream& timing_;
  std::unique_lock<std::mutex> turn_;
  RelaxedCapture relaxed_;
};

CONVOY_END_PER_FILE
