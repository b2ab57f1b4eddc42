#include "tests/support/volume.hpp"

#include <algorithm>

namespace convoy::test {
namespace {

using Positions = std::vector<std::int64_t>;
constexpr std::int64_t kZeros = -1;

/// Writes out an axis after upsampling and padding, as the list of the inputs that it holds.
Positions written_out(std::int64_t inputs, std::int64_t factor, std::int64_t before, std::int64_t after,
                      PaddingMode mode) {
  Positions line;
  for (std::int64_t i = 0; i < inputs; ++i) line.insert(line.end(), static_cast<std::size_t>(factor), i);
  for (const std::int64_t padding : {after, before}) {
    // What comes after the line, over and over. The second turn has the line reversed.
    const auto own = line.end() - inputs * factor;
    Positions cycle{kZeros};
    if (mode == PaddingMode::replicate) cycle = {line.back()};
    if (mode == PaddingMode::circular) cycle.assign(own, line.end());
    if (mode == PaddingMode::reflect) {
      cycle.assign(line.rbegin() + 1, std::make_reverse_iterator(own));
      cycle.insert(cycle.end(), own + (cycle.empty() ? 0 : 1), line.end());
    }
    for (std::int64_t i = 0; i < padding; ++i) line.push_back(cycle[static_cast<std::size_t>(i) % cycle.size()]);
    std::reverse(line.begin(), line.end());
  }
  return line;
}

std::vector<Array> frames_of(const Array& whole, std::int64_t count) {
  const auto [n, c, rows, w] = whole.extents;
  std::vector<Array> frames(static_cast<std::size_t>(count), Array({n, c, rows / count, w}));
  for_each_index(whole.extents, [&, h = rows / count](const Index& at) {
    frames[static_cast<std::size_t>(at[2] / h)][{at[0], at[1], at[2] % h, at[3]}] = whole[at];
  });
  return frames;
}

Array joined(const std::vector<Array>& frames) {
  const auto [n, c, h, w] = frames.front().extents;
  Array whole({n, c, h * static_cast<std::int64_t>(frames.size()), w});
  for_each_index(whole.extents, [&, h = h](const Index& at) {
    whole[at] = frames[static_cast<std::size_t>(at[2] / h)][{at[0], at[1], at[2] % h, at[3]}];
  });
  return whole;
}

void add(Array& total, const Array& more) {
  if (total.values.empty()) total = Array(more.extents);
  for (std::size_t i = 0; i < more.values.size(); ++i) total.values[i] += more.values[i];
}

/// x's frames, upsampled and padded along all three axes.
std::vector<Array> padded_frames(const Array& x, const Case& c) {
  const std::vector<Array> frames = frames_of(x, c.depth.frames);
  const Index& one = frames.front().extents;
  const auto along = [&](int axis, std::int64_t inputs, std::int64_t before, std::int64_t after) {
    const Resampling& how = c.resampling.at(axis);
    return written_out(inputs, how.upsampling, before, after, how.padding_mode);
  };
  const Positions rows = along(kHeight, one[2], c.movement.pad_before[0], c.movement.pad_after[0]);
  const Positions columns = along(kWidth, one[3], c.movement.pad_before[1], c.movement.pad_after[1]);
  std::vector<Array> padded;
  for (const std::int64_t source : along(kDepth, c.depth.frames, c.depth.pad_before, c.depth.pad_after)) {
    Array& frame = padded.emplace_back(
        Index{one[0], one[1], static_cast<std::int64_t>(rows.size()), static_cast<std::int64_t>(columns.size())});
    for_each_index(frame.extents, [&](const Index& at) {
      const std::int64_t row = rows[at[2]], column = columns[at[3]];
      if (source != kZeros && row != kZeros && column != kZeros)
        frame[at] = frames[source][{at[0], at[1], row, column}];
    });
  }
  return padded;
}

Movement unpadded(Movement movement) {
  movement.pad_before = movement.pad_after = {0, 0};
  return movement;
}

Array transposed(const Array& x, const std::vector<Array>& taps, const Case& c) {
  const Depth& d = c.depth;
  const std::vector<Array> frames = frames_of(x, d.frames);
  const Array zeros(convolve_transposed(frames[0], taps[0], c.movement).extents);
  std::vector<Array> spread((d.frames - 1) * d.stride + (d.taps - 1) * d.dilation + 1 + d.output_padding, zeros);
  for (std::int64_t i = 0; i < d.frames * d.taps; ++i) {
    const std::int64_t frame = i / d.taps, tap = i % d.taps;
    add(spread[frame * d.stride + tap * d.dilation], convolve_transposed(frames[frame], taps[tap], c.movement));
  }
  return joined({spread.begin() + d.pad_before, spread.end() - d.pad_after});
}

}  // namespace

Array convolve(const Array& x, const Array& w, const Case& c) {
  if (c.is_plain()) return c.transposed ? convolve_transposed(x, w, c.movement) : convolve(x, w, c.movement);
  std::vector<Array> taps = frames_of(w, c.depth.taps);
  if (c.movement.flip) std::reverse(taps.begin(), taps.end());
  if (c.transposed) return transposed(x, taps, c);

  const std::vector<Array> frames = padded_frames(x, c);
  std::vector<Array> outputs;
  for (std::size_t first = 0; first + (taps.size() - 1) * c.depth.dilation < frames.size(); first += c.depth.stride) {
    Array& sum = outputs.emplace_back();
    for (std::size_t t = 0; t < taps.size(); ++t)
      add(sum, convolve(frames[first + t * c.depth.dilation], taps[t], unpadded(c.movement)));
  }
  return joined(outputs);
}

Index before_shuffle(const Index& at, const Case& c) {
  const std::int64_t deep = c.resampling[kDepth].shuffle, high = c.resampling[kHeight].shuffle,
                     wide = c.resampling[kWidth].shuffle;
  if (deep * high * wide == 1) return at;
  const std::int64_t rows = c.y_shape().h(), frame = at[2] / rows, row = at[2] % rows;
  const std::int64_t in_block = at[3] % wide + wide * (row % high) + wide * high * (frame % deep);
  return {at[0], at[1] * deep * high * wide + in_block, frame / deep * (rows / high) + row / high, at[3] / wide};
}

Array filter_gradient(const Array& x, const Array& dy, const Case& c) {
  if (c.is_plain()) return filter_gradient(x, dy, c.w_extents, c.movement);
  const std::vector<Array> frames = padded_frames(x, c), outputs = frames_of(dy, c.y_shape().d());
  std::vector<Array> taps = frames_of(Array(c.w_extents), c.depth.taps);
  for (std::size_t i = 0; i < outputs.size() * taps.size(); ++i) {
    const std::size_t output = i / taps.size(), t = i % taps.size();
    add(taps[t], filter_gradient(frames[output * c.depth.stride + t * c.depth.dilation], outputs[output],
                                 taps[t].extents, unpadded(c.movement)));
  }
  if (c.movement.flip) std::reverse(taps.begin(), taps.end());
  return joined(taps);
}

}  // namespace convoy::test
