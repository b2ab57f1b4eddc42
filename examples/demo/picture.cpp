#include "picture.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#if defined(CONVOY_DEMO_HAS_MAGICK)
#include "../networks/decode_picture.hpp"
#endif

namespace {

convoy::Status failure(const std::string& path, const std::string& why) {
  return {convoy::StatusCode::invalid_argument, path + ": " + why};
}

/// Empty if the file cannot be read.
std::string content_of(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

}  // namespace

convoy::Result<Picture> read_sample(const std::string& path) {
  constexpr int kSize = 384;
  const std::string rgb = content_of(path);
  if (rgb.size() != std::size_t{3} * kSize * kSize) return failure(path, "it is missing or damaged");
  return Picture{kSize, kSize, {rgb.begin(), rgb.end()}};
}

#if defined(CONVOY_DEMO_HAS_MAGICK)

convoy::Result<Picture> read_picture(const std::string& path) {
  const std::string content = content_of(path);
  if (content.empty()) return failure(path, "it cannot be read, or is empty");
  convoy::Result<Picture> picture = decode_picture<Picture>(content);
  if (!picture.ok()) return failure(path, picture.status().message());
  return picture;
}

namespace {

const char* const kExtension = ".png";

std::string encode(const Picture& picture) {
  Magick::InitializeMagick(nullptr);
  Magick::Blob png;
  Magick::Image(picture.width, picture.height, "RGB", Magick::CharPixel, picture.rgb.data()).write(&png, "PNG");
  return {static_cast<const char*>(png.data()), png.length()};
}

}  // namespace

#else

convoy::Result<Picture> read_picture(const std::string& path) {
  return failure(path, "to read it, install GraphicsMagick (libgraphicsmagick++1-dev) and build again");
}

namespace {

const char* const kExtension = ".ppm";

std::string encode(const Picture& picture) {
  return "P6\n" + std::to_string(picture.width) + " " + std::to_string(picture.height) + "\n255\n" +
         std::string(picture.rgb.begin(), picture.rgb.end());
}

}  // namespace

#endif

convoy::Result<std::string> write_picture(const std::string& stem, const Picture& picture) {
  std::error_code ignored;
  std::string path = stem + kExtension;
  for (int number = 2; std::filesystem::exists(path, ignored); ++number) {
    path.assign(stem).append("-").append(std::to_string(number)).append(kExtension);
  }
  std::ofstream file(path, std::ios::binary);
  if (!(file << encode(picture)).flush()) return failure(path, "it cannot be written");
  return std::filesystem::absolute(path, ignored).string();
}
