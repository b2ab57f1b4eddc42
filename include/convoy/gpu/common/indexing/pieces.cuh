// Whether a tensor can be moved in pieces: a few contiguous elements that one instruction loads or stores.
#pragma once

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline bool has_channels_last(const TensorDesc& tensor) { return tensor.layout != NCHW && tensor.shape.c() > 1; }

/// Whether every piece of `bytes` that starts at a multiple of its length, along the channels or along a row, is
/// contiguous, inside the tensor, and aligned as far as an access can need.
inline bool has_pieces(const TensorDesc& tensor, bool along_channels, int bytes) {
  const int elements = bytes / size_of(tensor.type);
  if (elements == 1) return true;
  const Addressing at = addressing_of(tensor);
  const auto aligned = [&](auto... counts) {
    return tensor.alignment >= alignment_of(static_cast<std::uint64_t>(bytes)) && ((counts % elements == 0) && ...);
  };
  if (!along_channels)
    return tensor.lanes == 1 && at.column == 1 && aligned(at.outer, at.channel, at.row, tensor.shape.w());
  if (tensor.lanes > 1) return aligned(at.outer, at.channel, at.row, at.column, tensor.lanes);
  return at.channel == 1 && aligned(at.outer, at.row, at.column, tensor.shape.c());
}

CONVOY_END_PER_FILE
