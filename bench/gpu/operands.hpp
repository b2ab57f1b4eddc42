// One convolution's operands, in as many sets as it takes to keep them out of the cache. Every set holds the same
// values, so one reference checks them all.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "bench/gpu/data.hpp"
#include "bench/gpu/replay.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::bench {

class Operands {
 public:
  explicit Operands(Problem problem);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] int sets() const { return sets_; }
  [[nodiscard]] Arguments arguments(int set) const;

  /// The prologue's arrays, for a norm to write.
  [[nodiscard]] std::pair<float*, float*> scale_and_shift(int set) const;

  /// Poisons the outputs, runs `replay`, and returns Expected::worst_error() over all of them. Wrong statistics throw.
  [[nodiscard]] double error_of(const Replay& replay) const;

  /// Runs `replay`, and returns Expected::normwise_error() of the first output.
  [[nodiscard]] double normwise_error_of(const Replay& replay) const;

 private:
  struct Rotated {
    std::shared_ptr<char> memory;
    std::size_t pitch = 0;

    [[nodiscard]] char* operator[](int set) const { return memory.get() + static_cast<std::size_t>(set) * pitch; }
  };

  [[nodiscard]] Rotated make(const ArrayDesc& desc, std::uint32_t seed) const;

  [[nodiscard]] Rotated make_floats(bool are_needed, std::int64_t count, std::uint32_t seed) const;

  Problem problem_;
  int sets_;
  Rotated x_, w_, y_, bias_, residual_, input_scale_, input_shift_, statistics_;
  Expected expected_;
};

}  // namespace convoy::bench
