// Pictures on disk. PPM and PGM need no library; PNG and JPEG need stb_image.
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

convoy::Result<Picture> read_picture(const std::string& path);

/// Writes `stem`.png, or `stem`.ppm without stb_image. A name that is taken gets a number. Returns the path.
convoy::Result<std::string> write_picture(const std::string& stem, const Picture& picture);
