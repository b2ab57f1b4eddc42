// Pictures on disk. GraphicsMagick reads a user's; the demo's own needs no library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <convoy/core/status.hpp>

struct Picture {
  int height = 0;
  int width = 0;
  std::vector<std::uint8_t> rgb;  ///< Row by row, three bytes a pixel.
};

/// The demo's own photograph.
convoy::Result<Picture> read_sample(const std::string& path);

/// Turned upright, if the file says how it was taken.
convoy::Result<Picture> read_picture(const std::string& path);

/// Writes `stem`.png, or `stem`.ppm without GraphicsMagick. A name that is taken gets a number. Returns the path.
convoy::Result<std::string> write_picture(const std::string& stem, const Picture& picture);
