// A user's picture as upright RGB bytes, through GraphicsMagick. The demo uses this too.
#pragma once

#include <string>
#include <string_view>

#include <Magick++.h>
#include <convoy/core/status.hpp>

/// `Picture` has a height, a width and a vector of bytes, in that order.
template <class Picture>
convoy::Result<Picture> decode_picture(std::string_view content) {
  const auto refusal = [](const std::string& why) { return convoy::Status(convoy::StatusCode::invalid_argument, why); };
  Magick::InitializeMagick(nullptr);
  Magick::Image image;
  try {
    image.read(Magick::Blob(content.data(), content.size()));
  } catch (const Magick::WarningCoder&) {  // NOLINT(bugprone-empty-catch): it concerns metadata, not the pixels
  } catch (const Magick::Exception& error) {
    return refusal(std::string("it is cut short, damaged or no picture: ") + error.what());
  }
  const std::size_t pixels = std::size_t{image.rows()} * image.columns();
  if (pixels == 0) return refusal("it has no pixels");

  // Every library takes a second blank after a PPM's header for the first pixel, which shifts all the colours.
  const bool is_netpbm = content.substr(0, 2) == "P5" || content.substr(0, 2) == "P6";
  if (is_netpbm && image.depth() == 8 &&
      content.substr(content.size() - (content[1] == '6' ? 3 : 1) * pixels - 4, 3) != "255") {
    return refusal("its pixels do not start one byte after \"255\" and end with the file; save it as PNG");
  }
  image.autoOrient();
  image.colorSpace(Magick::RGBColorspace);
  Picture picture{static_cast<int>(image.rows()), static_cast<int>(image.columns()), {}};
  picture.rgb.resize(3 * pixels);
  image.write(0, 0, image.columns(), image.rows(), "RGB", Magick::CharPixel, picture.rgb.data());
  return picture;
}
