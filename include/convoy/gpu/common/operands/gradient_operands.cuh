// The two tensors that a filter gradient reads. The workspace holds x's copy, then dy's, then the split-K partials.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/operands/packed_operand.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

struct GradientRows {
  PixelRows x, dy;
};

template <class T>
class GradientOperands {
 public:
  GradientOperands(const PackedOperand& x, const PackedOperand& dy, const Device& device)
      : x_(x),
        dy_(dy),
        multiprocessors_(device.multiprocessors),
        share_a_launch_(x.is_gathered() && dy.is_gathered()) {}

  [[nodiscard]] const PackedOperand& x() const { return x_; }
  [[nodiscard]] const PackedOperand& dy() const { return dy_; }

  /// What the copies take of the workspace.
  [[nodiscard]] std::size_t bytes() const { return room_for(x_) + room_for(dy_); }

  [[nodiscard]] double repack_seconds(const Device& device) const {
    return x_.repack_seconds(device) + dy_.repack_seconds(device) - (share_a_launch_ ? kGatherLaunchSeconds : 0);
  }

  [[nodiscard]] Status check() const {
    CONVOY_TRY(x_.check());
    return dy_.check();
  }

  Status load(const Device& device) const {
    if (share_a_launch_) return load_kernel(pair_kernel_, device);
    return bytes() > 0 ? repack_.load(device) : Status{};
  }

  /// Queues the copies, if there are any.
  Result<GradientRows> prepare(const Call& call) const {
    char* const x_copy = static_cast<char*>(call.args.workspace);
    char* const dy_copy = x_copy + room_for(x_);
    if (share_a_launch_) {
      const repack::Gather first(x_.conversion(call.args.x, x_copy, {}));
      const repack::Gather second(dy_.conversion(call.args.dy, dy_copy, {}));
      CONVOY_TRY(launch_kernel(pair_kernel_, {dim3(first.blocks() + second.blocks()), repack::Gather::kThreads},
                               call.stream, first, first.blocks(), second));
    } else {
      CONVOY_TRY(x_.copy(repack_, call.args.x, x_copy, {}, multiprocessors_, call.stream));
      CONVOY_TRY(dy_.copy(repack_, call.args.dy, dy_copy, {}, multiprocessors_, call.stream));
    }
    return GradientRows{x_.rows(call.args.x, x_copy), dy_.rows(call.args.dy, dy_copy)};
  }

  /// Where the partials start.
  [[nodiscard]] void* rest_of_workspace(const Call& call) const {
    return static_cast<char*>(call.args.workspace) + bytes();
  }

 private:
  static std::size_t room_for(const PackedOperand& operand) {
    return round_up(operand.packed_bytes(), std::size_t{256});
  }

  PackedOperand x_, dy_;
  int multiprocessors_;
  bool share_a_launch_;
  Repack<T> repack_;
  decltype(&repack::gather_pair_kernel<sizeof(T)>) pair_kernel_ = repack::gather_pair_kernel<sizeof(T)>;
};

CONVOY_END_PER_FILE
