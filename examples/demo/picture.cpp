#include "picture.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <limits>

#if defined(CONVOY_DEMO_HAS_STB)
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image.h>
#include <stb_image_write.h>
#endif

namespace {

convoy::Status failure(const std::string& path, const std::string& why) {
  return {convoy::StatusCode::invalid_argument, path + ": " + why};
}

/// The next number in a PPM header, after any comments. 0 if there is none.
int header_number(std::istream& file) {
  while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  int number = 0;
  file >> number;
  return file ? number : 0;
}

convoy::Result<Picture> read_ppm(const std::string& path, std::istream& file, std::size_t channels) {
  Picture picture;
  picture.width = header_number(file);
  picture.height = header_number(file);
  const int white = header_number(file);
  if (picture.width < 1 || picture.height < 1 || white < 1) return failure(path, "its header is damaged");
  if (white != 255) return failure(path, "its largest value is " + std::to_string(white) + "; save it with 8 bits");
  const std::string rest(std::istreambuf_iterator<char>(file), {});
  const std::size_t pixels = static_cast<std::size_t>(picture.width) * static_cast<std::size_t>(picture.height);
  if (rest.size() <= pixels * channels) return failure(path, "it is cut short");
  const std::size_t start = rest.size() == pixels * channels + 2 && rest[0] == '\r' ? 2 : 1;
  for (std::size_t i = 0; i < 3 * pixels; ++i) {
    picture.rgb.push_back(static_cast<std::uint8_t>(rest[start + i * channels / 3]));
  }
  return picture;
}

}  // namespace

convoy::Result<Picture> read_picture(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic(2, '\0');
  if (!file.read(magic.data(), 2)) return failure(path, "it cannot be read, or is empty");
  if (magic == "P6" || magic == "P5") return read_ppm(path, file, magic == "P6" ? 3 : 1);
#if defined(CONVOY_DEMO_HAS_STB)
  Picture picture;
  stbi_uc* const rgb = stbi_load(path.c_str(), &picture.width, &picture.height, nullptr, 3);
  if (rgb == nullptr) return failure(path, std::string("it is no PNG, JPEG or binary PPM: ") + stbi_failure_reason());
  picture.rgb.assign(rgb, rgb + std::size_t{3} * picture.width * picture.height);
  stbi_image_free(rgb);
  return picture;
#else
  return failure(path, "it is no binary PPM or PGM; for PNG and JPEG, install stb_image (libstb-dev) and build again");
#endif
}

convoy::Result<std::string> write_picture(const std::string& stem, const Picture& picture) {
#if defined(CONVOY_DEMO_HAS_STB)
  const std::string extension = ".png";
#else
  const std::string extension = ".ppm";
#endif
  std::error_code ignored;
  std::string path = stem + extension;
  for (int number = 2; std::filesystem::exists(path, ignored); ++number) {
    path.assign(stem).append("-").append(std::to_string(number)).append(extension);
  }
#if defined(CONVOY_DEMO_HAS_STB)
  const bool written = stbi_write_png(path.c_str(), picture.width, picture.height, 3, picture.rgb.data(), 0) != 0;
#else
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << picture.width << ' ' << picture.height << "\n255\n";
  file.write(reinterpret_cast<const char*>(picture.rgb.data()), static_cast<std::streamsize>(picture.rgb.size()));
  const bool written = file.flush().good();
#endif
  if (!written) return failure(path, "it cannot be written");
  return std::filesystem::absolute(path, ignored).string();
}
