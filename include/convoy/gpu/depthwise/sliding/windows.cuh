// The windows that a thread of the sliding kernels can hold: which outputs of a row it computes, and which pieces of an
// input row it copies for them. A piece is 4, 8 or 16 contiguous bytes, and lies wholly inside the row or outside it.
//
// Each window says where piece i starts (column), how it is unpacked into an array of floats (first_value, values), and
// which of those floats meets output column b under filter column s (value_index, negative if none does).
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

enum class Form : std::uint8_t {
  square,
  line,  ///< One row of taps, for a 1-D problem. The window slides along the batch.
  cube,  ///< Each step reads the same rows of several frames.
};

/// One step down the image reads Down rows and completes Up rows.
template <class T, int Taps, int Down, int Up, Form Filter = Form::square>
struct Movement {
  using Element = T;
  static constexpr int kTaps = Taps, kDown = Down, kUp = Up;
  static constexpr bool kIsLine = Filter == Form::line;
  static constexpr int kFilterRows = kIsLine ? 1 : Taps;
  static constexpr int kFrames = Filter == Form::cube ? Taps : 1;
  static constexpr int kWeights = kFrames * kFilterRows * Taps;
  static constexpr int kSlots = (kFilterRows - 1) / Down + 1;  ///< A slot holds an output row that is under way.
  static constexpr int kWarmUp = (kSlots - 1) / Up;            ///< The steps before the first row is complete.
  static_assert((Taps - 1) % Up == 0 && (Down == 1 || Up == 1));

  /// The filter row through which the step's input row `row` feeds a slot. Negative if there is none.
  static constexpr CONVOY_HOST_DEVICE int filter_row(int row, int slot) {
    const int r = row * Up + (kSlots - 1 - slot) * Down;
    return r < kFilterRows ? r : -1;
  }

  static bool moves_like(const Correlation& shape) {
    const auto fits = [](const Axis& axis, int taps) {
      return axis.taps == taps && axis.down == Down && axis.up == Up && (axis.dilation == 1 || Down * Up == 1);
    };
    const bool fits_depth = kFrames > 1 ? shape.frames.taps == kFrames && shape.frames.up == 1 : !shape.is_3d;
    return fits_depth && fits(shape.rows, kFilterRows) && fits(shape.columns, Taps) && shape.images_as_rows == kIsLine;
  }
};

/// For NHWC and VECT_C: a few channels of Columns pixels, which lie a dilation apart. With Merge = 2, pairs of
/// channels add up to one output, as in the data gradient of a multiplier of 2.
template <class T, int Taps, int Down, int Up, int Columns, int Merge = 1,
          int Channels = (Taps == 3 && !Traits<T>::kIsFp32 ? 4 : 2), Form Filter = Form::square>
struct ChannelWindow : Movement<T, Taps, Down, Up, Filter> {
  static constexpr bool kChannelsLast = true;
  static constexpr int kChannels = Channels, kColumns = Columns, kMerge = Merge;
  static constexpr int kPieces = ((Columns - 1) * Down + Taps - 1) / Up + 1;
  static constexpr int kValues = kPieces * Channels;
  using GradientWindow = ChannelWindow<T, 1, 1, 1, Columns, 1, Channels>;  ///< Reads dy for a filter gradient.

  static constexpr CONVOY_HOST_DEVICE int bytes(int /*piece*/) {
    return Channels * Traits<T>::kBytes < 4 ? 4 : Channels * Traits<T>::kBytes;
  }
  static constexpr CONVOY_HOST_DEVICE int column(int piece, int dilation) { return piece * dilation; }
  static constexpr CONVOY_HOST_DEVICE int values(int /*piece*/) { return Channels; }
  static constexpr CONVOY_HOST_DEVICE int first_value(int piece) { return piece * Channels; }
  static constexpr CONVOY_HOST_DEVICE int value_index(int b, int s) {
    return (b * Down + s) % Up == 0 ? (b * Down + s) / Up * Channels : -1;
  }

  static bool can_read(const TensorDesc& x, const Axis& /*columns*/) {
    return has_channels_last(x) && has_pieces(x, true, bytes(0));
  }
};

/// For NCHW: one vector of an output row. The input is the vectors beneath it and a short piece on either side.
template <class T, int Taps, int Down, int Pad = Taps / 2, Form Filter = Form::square>
struct RowWindow : Movement<T, Taps, Down, 1, Filter> {
  static constexpr bool kChannelsLast = false;
  static constexpr int kSize = Traits<T>::kBytes;
  static constexpr int kChannels = 1, kColumns = Traits<T>::kIsFp32 ? 4 : 8, kMerge = 1;
  static constexpr int kReach = std::max(Pad, Taps - 1 - Pad);
  static constexpr int kSide = round_up(kReach, kReach > 2 ? 4 : 4 / kSize);
  static constexpr int kPieces = Down + (Pad > 0 ? 1 : 0) + (Taps - Pad > Down ? 1 : 0);
  static constexpr int kValues = Down * kColumns + 2 * kSide;
  using GradientWindow = RowWindow<T, 1, 1>;

  // The vectors come first, then the left side, then the right.
  static constexpr CONVOY_HOST_DEVICE int values(int piece) { return piece < Down ? kColumns : kSide; }
  static constexpr CONVOY_HOST_DEVICE int bytes(int piece) { return values(piece) * kSize; }
  static constexpr CONVOY_HOST_DEVICE int first_value(int piece) {
    return piece == Down && Pad > 0 ? 0 : kSide + (piece < Down ? piece : Down) * kColumns;
  }
  static constexpr CONVOY_HOST_DEVICE int column(int piece, int /*dilation*/) {
    return first_value(piece) - kSide + Pad;
  }
  static constexpr CONVOY_HOST_DEVICE int value_index(int b, int s) { return b * Down + s - Pad + kSide; }

  static bool can_read(const TensorDesc& x, const Axis& columns) {
    return has_pieces(x, false, bytes(0)) && (Taps == 1 || (columns.dilation == 1 && columns.pad == Pad));
  }
};

/// For NCHW: the data gradient of a 3 x 3 filter with stride 2 and padding 1.
template <class T>
struct UpsamplingRowWindow : Movement<T, 3, 1, 2> {
  static constexpr bool kChannelsLast = false;
  static constexpr int kSize = Traits<T>::kBytes;
  static constexpr int kChannels = 1, kColumns = 16 / kSize, kMerge = 1;
  static constexpr int kPieces = 2;
  static constexpr int kValues = 12 / kSize;

  static constexpr CONVOY_HOST_DEVICE int bytes(int piece) { return piece == 0 ? 8 : 4; }
  static constexpr CONVOY_HOST_DEVICE int values(int piece) { return bytes(piece) / kSize; }
  static constexpr CONVOY_HOST_DEVICE int first_value(int piece) { return piece * values(0); }
  static constexpr CONVOY_HOST_DEVICE int column(int piece, int /*dilation*/) { return first_value(piece) + 1; }
  static constexpr CONVOY_HOST_DEVICE int value_index(int b, int s) { return (b + s) % 2 == 1 ? (b + s) / 2 : -1; }

  static bool can_read(const TensorDesc& x, const Axis& columns) { return has_pieces(x, false, 8) && columns.pad == 1; }
};

/// For NCHW with a dilation that is a multiple of 4, so that the inputs under each filter column are aligned vectors.
template <class T, int Taps>
struct SpacedRowWindow : Movement<T, Taps, 1, 1> {
  static constexpr bool kChannelsLast = false;
  static constexpr int kChannels = 1, kColumns = 16 / Traits<T>::kBytes, kMerge = 1;
  static constexpr int kPiecesPerTap = kColumns / 4;
  static constexpr int kPieces = Taps * kPiecesPerTap;
  static constexpr int kValues = Taps * kColumns;
  using GradientWindow = RowWindow<T, 1, 1>;

  static constexpr CONVOY_HOST_DEVICE int values(int /*piece*/) { return 4; }
  static constexpr CONVOY_HOST_DEVICE int bytes(int /*piece*/) { return 4 * Traits<T>::kBytes; }
  static constexpr CONVOY_HOST_DEVICE int first_value(int piece) { return 4 * piece; }
  static constexpr CONVOY_HOST_DEVICE int column(int piece, int dilation) {
    return piece / kPiecesPerTap * dilation + piece % kPiecesPerTap * 4;
  }
  static constexpr CONVOY_HOST_DEVICE int value_index(int b, int s) { return s * kColumns + b; }

  static bool can_read(const TensorDesc& x, const Axis& columns) {
    return has_pieces(x, false, bytes(0)) && columns.dilation % 4 == 0 && columns.pad % 4 == 0;
  }
};

/// The size of the first `pieces` pieces together.
template <class Window>
constexpr CONVOY_HOST_DEVICE int bytes_of(int pieces = Window::kPieces) {
  int bytes = 0;
  for (int i = 0; i < pieces; ++i) bytes += Window::bytes(i);
  return bytes;
}

template <class... Window>
struct Windows {};

CONVOY_END_PER_FILE
