// A case with data: its buffers on a machine, the library's view of them, and the output that the reference expects.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "convoy/core/problem.hpp"
#include "tests/support/case.hpp"

namespace convoy::test {

enum class Data : std::uint8_t {
  small_integers,  ///< Every product and sum is exact in every algorithm, so the output must match to the bit.
  random,          ///< Floats in [-1, 1] and integers of the whole range.
};

/// The values that an instance stores, before any zero point is taken off. Empty ones are drawn.
struct Given {
  std::optional<Array> x, w, filter_zero_points, scale, bias;
};

class Instance {
 public:
  Instance(Machine& machine, const Case& c, Data data, const Given& given = {});

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] Options options(const std::string& algorithm = "") const;

  /// The stored values that the reference gives.
  [[nodiscard]] const Array& expected() const { return expected_; }

  Buffer& output() { return y_; }
  Buffer& filter() { return w_; }

  /// Poisons the output, or restores its old values if the epilogue reads them.
  void reset_output();

  /// Compares the output with the reference, and checks the memory around it.
  [[nodiscard]] ::testing::AssertionResult output_is_right() const;

 private:
  struct Operand {
    std::optional<Buffer> buffer;
    Array real;

    [[nodiscard]] const void* data() const { return buffer ? buffer->data() : nullptr; }
  };

  Array draw(const Storage& storage, const Index& extents);
  Operand make_values(std::optional<DataType> type, const Index& extents, const std::optional<Array>& given,
                      bool is_scale);
  Array through_prologue(Array x);
  Operand make_residual(const std::optional<Storage>& storage, bool in_place);
  void describe();
  void place_scale(Quantization& quantization);
  [[nodiscard]] double finish(double sum, std::int64_t filter, const Index& at) const;
  [[nodiscard]] double relative_error() const;
  [[nodiscard]] ::testing::AssertionResult statistics_are_right(const Buffer& statistics, const Array& stored) const;

  Machine* machine_;
  Case case_;
  Data data_;
  Random random_;
  Buffer x_, w_, y_;
  Operand zero_points_, scale_, bias_, residual_before_, residual_after_;
  Operand input_scale_, input_shift_;
  std::optional<Buffer> statistics_, amax_;
  std::vector<Buffer> scales_;
  double expected_amax_ = 0;
  std::optional<Array> old_output_;
  Array expected_;
  double magnitude_ = 0;  ///< The root mean square of the terms that make up an output, in y's units.
  Problem problem_;
  Arguments arguments_;
};

}  // namespace convoy::test
