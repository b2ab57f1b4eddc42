// Times kernels on a problem, in memory of its own: the caller's is never read or written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "convoy/core/backend.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/convert.hpp"

namespace convoy::detail {

class Trial {
 public:
  Trial(const Problem& problem, const Backend& backend, std::shared_ptr<Allocator> allocator,
        std::shared_ptr<Stopwatch> stopwatch)
      : backend_(backend),
        stopwatch_(std::move(stopwatch)),
        allocator_(std::move(allocator)),
        call_{problem, {}, stopwatch_->stream(), &one_thread_} {}

  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  CONVOY_COLD Status make_operands() {
    const Problem& p = call_.problem;
    const EpilogueDesc& e = p.epilogue;
    Arguments& args = call_.args;
    const auto channels = [&](DataType type) { return flat_array(type, p.w.shape.k() + p.y.shape.c(), 1); };
    CONVOY_TRY(make(p.x, args.x));
    if (p.pass == Pass::backward_filter) {
      CONVOY_TRY(make(p.y, args.dy));
      if (p.filter_gradient.bias) CONVOY_TRY(make(channels(p.filter_gradient.bias->type), args.dbias));
      return make(p.w, args.dw);
    }
    if (p.w.channel_zero_points) CONVOY_TRY(make(channels(p.w.type), args.filter_zero_points));
    if (p.prologue.scale) CONVOY_TRY(make(flat_array(*p.prologue.scale), args.input_scale));
    if (p.prologue.shift) CONVOY_TRY(make(flat_array(*p.prologue.shift), args.input_shift));
    if (e.statistics) CONVOY_TRY(make(array_of_moments(*e.statistics), args.statistics));
    if (e.amax) CONVOY_TRY(make(flat_array({DataType::fp32, 1}), args.amax));
    if (e.scale) CONVOY_TRY(make(channels(e.scale->type), args.scale));
    if (e.bias) CONVOY_TRY(make(channels(e.bias->type), args.bias));
    if (e.residual_before) CONVOY_TRY(make(*e.residual_before, args.residual_before));
    if (e.residual_after) CONVOY_TRY(make(*e.residual_after, args.residual_after));
    CONVOY_TRY(make(p.w, args.w));
    return make(p.y, args.y);
  }

  /// The time of one run includes repacking the filter, unless the caller will have prepared it.
  CONVOY_COLD Result<double> seconds(const Kernel& kernel, bool filter_is_prepared) {
    const MemoryNeeds memory = kernel.memory();
    const Result<Memory> workspace = allocate(memory.workspace(false));
    CONVOY_TRY(workspace.status());
    Call packed = call_;
    if (memory.packed_filter > 0) packed.args.w = workspace->get();
    packed.args.workspace = workspace->get() + memory.scratch_offset(false);
    packed.args.workspace_bytes = memory.scratch;
    const auto run = [&](bool packs) {
      if (packs && memory.packed_filter > 0) CONVOY_TRY(kernel.pack_filter(call_, workspace->get()));
      return kernel.launch(packed);
    };
    CONVOY_TRY(run(true));
    const auto timed_run = [&] { return run(!filter_is_prepared); };
    Result<double> rough = stopwatch_->seconds(1, timed_run);
    if (!rough.ok() || *rough > kRoundSeconds / 2) return rough;
    return stopwatch_->seconds(static_cast<int>(std::min(kRoundSeconds / *rough, kMostCalls)), timed_run);
  }

 private:
  using Memory = std::shared_ptr<char>;

  static constexpr double kRoundSeconds = 500e-6;  ///< Long enough for the stopwatch's own time not to count.
  static constexpr double kMostCalls = 24;
  static constexpr std::size_t kPatternBytes = 16384;

  Result<Memory> allocate(std::size_t bytes) const {
    if (bytes == 0) return Memory();
    void* const data = allocator_->allocate(bytes, call_.stream);
    if (data == nullptr) return Status(StatusCode::out_of_memory, text(bytes, " bytes for a trial could not be had"));
    Memory memory(static_cast<char*>(data),
                  [this, bytes](char* owned) { allocator_->deallocate(owned, bytes, call_.stream); });
    CONVOY_TRY(check_address("the allocator's memory", aligned_bytes(bytes), data));
    return memory;
  }

  /// Fills the array with noise: on zeros a GPU draws less power and clocks higher, and denormals slow a CPU down.
  CONVOY_COLD Status make(const ArrayDesc& desc, void*& address) {
    const std::size_t bytes = desc.span_bytes();
    const Result<Memory> memory = allocate(bytes);
    if (!memory.ok() || bytes == 0) return memory.status();
    operands_.push_back(*memory);
    address = memory->get();

    std::vector<char>& pattern = patterns_.emplace_back(std::min(bytes, kPatternBytes));
    std::uint32_t state = 1;
    for (std::int64_t i = 0; i < static_cast<std::int64_t>(pattern.size()) / size_of(desc.type); ++i) {
      state = state * 1664525 + 1013904223;
      store_real(pattern.data(), i, desc.type, {0x1p-7F, 0}, static_cast<float>(state >> 8) * 0x1p-23F - 1);
    }
    CONVOY_TRY(backend_.copy(memory->get(), pattern.data(), pattern.size(), call_.stream));
    for (std::size_t done = pattern.size(); done < bytes; done *= 2) {
      CONVOY_TRY(backend_.copy(memory->get() + done, memory->get(), std::min(done, bytes - done), call_.stream));
    }
    return {};
  }

  template <class Element>
  Status make(const ArrayDesc& desc, Element*& address) {
    void* made = nullptr;
    Status status = make(desc, made);
    address = static_cast<Element*>(made);
    return status;
  }

  const Backend& backend_;
  std::shared_ptr<Stopwatch> stopwatch_;
  std::shared_ptr<Allocator> allocator_;
  Threads one_thread_;
  Call call_;
  std::vector<std::vector<char>> patterns_;
  std::vector<Memory> operands_;
};

}  // namespace convoy::detail
