// Runs a pass on one equal part of the batch at a time, which bounds a kernel's workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "convoy/core/accessors.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A functor would see the images of every part numbered from 0, so a problem that has one must stay whole.
class BatchParts {
 public:
  /// `count` divides the batch. `whole` has to outlive this.
  BatchParts(const Problem& whole, std::int64_t count) : whole_(whole), images_(whole.x.shape.n() / count) {}

  /// The problem that all the parts have in common.
  [[nodiscard]] Problem problem() const {
    Problem part = whole_;
    if (images_ == whole_.x.shape.n()) return part;
    const auto cut = [&](TensorDesc& t) {
      // The step comes first, because a tensor of one image no longer has a batch stride.
      t.alignment = alignment_of(static_cast<std::uint64_t>(t.alignment | step_bytes(t)));
      t.shape[0] = std::min(t.shape.n(), images_);
    };
    cut(part.x);
    cut(part.y);
    if (part.epilogue.residual_before) cut(*part.epilogue.residual_before);
    if (part.epilogue.residual_after) cut(*part.epilogue.residual_after);
    return part;
  }

  /// Moves the arguments on from one part to the next.
  void advance(Arguments& args) const {
    const auto move = [&](const void*& data, const std::optional<TensorDesc>& t) {
      if (t) data = static_cast<const char*>(data) + step_bytes(*t);
    };
    move(args.x, whole_.x);
    if (whole_.pass == Pass::backward_filter) return move(args.dy, whole_.y);
    move(args.residual_before, whole_.epilogue.residual_before);
    move(args.residual_after, whole_.epilogue.residual_after);
    args.y = static_cast<char*>(args.y) + step_bytes(whole_.y);
  }

 private:
  [[nodiscard]] std::int64_t step_bytes(const TensorDesc& t) const {
    return images_ * addressing_of(t).outer * size_of(t.type);
  }

  const Problem& whole_;
  std::int64_t images_;
};

CONVOY_END_PER_FILE
