// The dense filter gradients read NHWC in which every group has whole, aligned vectors of 16 bytes. Anything else is
// repacked into the workspace first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/operands/packed_operand.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

inline Status check_is_dense(const Problem& problem) {
  constexpr int kFewestInGroup = 8;  // Under that, repacked inputs would be mostly padding.
  const Geometry g = geometry_of(problem);
  if (problem.x.empty()) return unsupported("x is empty");
  if (g.groups > 1 && std::max(g.c, g.k) / g.groups < kFewestInGroup) {
    return unsupported("its groups have under ", kFewestInGroup, " channels");
  }
  // Offsets into x and dy are 64-bit, but coordinates, counts of pixels and offsets into the sums are not.
  if (std::max({g.k, g.c, g.rows.padded(g.h), g.columns.padded(g.w), g.rows.stride, g.columns.stride, g.rows.dilation,
                g.columns.dilation, g.n * g.p * g.q / 4, g.r * g.s * 16, problem.w.shape.elements()}) > (1 << 28)) {
    return unsupported("dy has over 2^30 pixels, or an extent or the filter's size is over 2^28");
  }
  return {};
}

/// x or dy as a kernel reads it, with strides in bytes.
struct Pixels {
  const char* data;
  std::int64_t image, row, column;
  std::int64_t pitch;  ///< From each pixel to the next, across rows and images. 0 if that varies.
  int group_channels;  ///< With their padding.
};

/// What a kernel asks of an input's layout.
enum class Needs : std::uint8_t { nothing, vectors, evenly_spaced_vectors };

struct InputNeeds {
  Needs x = Needs::vectors;
  Needs dy = Needs::evenly_spaced_vectors;
};

template <class T>
class CONVOY_LOCAL Input {
 public:
  static constexpr int kVectorChannels = kFullAlignment / sizeof(T);

  Input(const TensorDesc& given, std::int64_t groups, Needs needs)
      : groups_(groups), is_repacked_(needs != Needs::nothing && !is_readable(given, groups, needs)), read_(given) {
    if (!is_repacked_) return;
    Shape2d padded = given.shape;
    padded[1] = groups * round_up(given.shape.c() / groups, kVectorChannels);
    read_ = TensorDesc(given.type, NHWC, padded);
  }

  [[nodiscard]] int group_channels() const { return static_cast<int>(read_.shape.c() / groups_); }
  [[nodiscard]] bool is_evenly_spaced() const { return pixel_pitch(read_) != 0; }

  /// Of workspace.
  [[nodiscard]] std::size_t bytes() const { return is_repacked_ ? round_up(read_.span_bytes(), std::size_t{256}) : 0; }

  [[nodiscard]] double seconds(const TensorDesc& given, const Device& device) const {
    return is_repacked_ ? PackedOperand(given, groups_, group_channels(), true).repack_seconds(device) : 0;
  }

  /// Lanes cannot be cut at the edge of a group.
  [[nodiscard]] Status check(const TensorDesc& given) const {
    if (given.lanes == 1 || groups_ == 1 || given.shape.c() == read_.shape.c()) return {};
    return unsupported("its groups are in VECT_C and are not multiples of ", kVectorChannels, " channels");
  }

  Status load(const Device& device) const { return is_repacked_ ? repack_.load(device) : Status{}; }

  /// Whether its copy is one repack::Gather.
  [[nodiscard]] bool is_gathered(const TensorDesc& given) const {
    return is_repacked_ && !read_.empty() && repack::Gather::takes(given, read_);
  }

  [[nodiscard]] Conversion copy(const TensorDesc& given, const void* data, void* room) const {
    return {given, data, read_, room};
  }

  /// Queues the copy, if one is needed.
  Status prepare(const Conversion& job, int multiprocessors, Stream stream) const {
    return is_repacked_ ? repack(job, multiprocessors, stream) : Status{};
  }

  [[nodiscard]] Pixels pixels(const Conversion& job) const {
    // A tensor map wants a valid stride even for an axis of one element.
    const auto stride = [&](int axis) { return read_.shape[axis] > 1 ? read_.strides[axis] * kBytes : kFullAlignment; };
    return {static_cast<const char*>(is_repacked_ ? job.destination : job.source),
            stride(0),
            stride(2),
            stride(3),
            pixel_pitch(read_) * kBytes,
            group_channels()};
  }

 private:
  static constexpr std::int64_t kBytes = sizeof(T);

  static bool is_readable(const TensorDesc& a, std::int64_t groups, Needs needs) {
    return has_aligned_pixels(a) && a.shape.c() / groups % kVectorChannels == 0 &&
           (needs == Needs::vectors || pixel_pitch(a) != 0);
  }

  /// A conversion pads only after the last channel. To pad each group, the groups take the place of the rows, which
  /// join the columns if they can, and otherwise take a launch each.
  Status repack(const Conversion& job, int multiprocessors, Stream stream) const {
    const TensorDesc& from = job.from;
    if (groups_ == 1 || from.shape.c() == job.to.shape.c()) return repack_.launch(job, multiprocessors, stream);
    const bool rows_join = from.strides.h() == saturating_mul(from.shape.w(), from.strides.w());
    const std::int64_t rows = rows_join ? from.shape.h() : 1;
    const auto by_group = [&](TensorDesc a) {
      const std::int64_t channels = a.shape.c() / groups_;
      a.shape = {a.shape.n(), channels, groups_, rows * a.shape.w()};
      a.strides[2] = channels * a.strides.c();
      a.alignment = sizeof(T);
      return a;
    };
    for (std::int64_t row = 0; row < from.shape.h(); row += rows) {
      CONVOY_TRY(repack_.launch({by_group(from), static_cast<const T*>(job.source) + row * from.strides.h(),
                                 by_group(job.to), static_cast<T*>(job.destination) + row * job.to.strides.h()},
                                multiprocessors, stream));
    }
    return {};
  }

  std::int64_t groups_;
  bool is_repacked_;
  TensorDesc read_;
  Repack<T> repack_;
};

struct InputPixels {
  Pixels x, dy;
};

/// Both inputs. The workspace holds x's copy, then dy's, then the split sums.
template <class T>
struct CONVOY_LOCAL Inputs {
  Input<T> x, dy;
  int multiprocessors;
  bool share_a_launch;
  decltype(&repack::gather_pair_kernel<sizeof(T)>) pair_kernel = repack::gather_pair_kernel<sizeof(T)>;

  Inputs(const Request& request, const InputNeeds& needs)
      : x(request.problem.x, request.problem.conv.group_count(), needs.x),
        dy(request.problem.y, request.problem.conv.group_count(), needs.dy),
        multiprocessors(request.device.multiprocessors),
        share_a_launch(x.is_gathered(request.problem.x) && dy.is_gathered(request.problem.y)) {}

  [[nodiscard]] std::size_t bytes() const { return x.bytes() + dy.bytes(); }

  [[nodiscard]] double seconds(const Request& request) const {
    return x.seconds(request.problem.x, request.device) + dy.seconds(request.problem.y, request.device) -
           (share_a_launch ? kGatherLaunchSeconds : 0);
  }

  [[nodiscard]] Status check(const Problem& problem) const {
    CONVOY_TRY(x.check(problem.x));
    return dy.check(problem.y);
  }

  Status load(const Device& device) const {
    if (share_a_launch) return load_kernel(pair_kernel, device);
    CONVOY_TRY(x.load(device));
    return dy.load(device);
  }

  Result<InputPixels> prepare(const Call& call) const {
    char* const room = static_cast<char*>(call.args.workspace);
    const Conversion x_copy = x.copy(call.problem.x, call.args.x, room);
    const Conversion dy_copy = dy.copy(call.problem.y, call.args.dy, room + x.bytes());
    if (share_a_launch) {
      const repack::Gather first(x_copy);
      const repack::Gather second(dy_copy);
      CONVOY_TRY(launch_kernel(pair_kernel, {dim3(first.blocks() + second.blocks()), repack::Gather::kThreads},
                               call.stream, first, first.blocks(), second));
    } else {
      CONVOY_TRY(x.prepare(x_copy, multiprocessors, call.stream));
      CONVOY_TRY(dy.prepare(dy_copy, multiprocessors, call.stream));
    }
    return InputPixels{x.pixels(x_copy), dy.pixels(dy_copy)};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
