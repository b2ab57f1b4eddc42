// Resizes pictures for test_resize.py, on the processor that its argument names. It answers each request on its input,
// which is the numbers of a Request and then packed RGB or NV12, with packed RGB.
#include <cstdio>
#include <string_view>

#include "convoy/core/placement.hpp"
#include "tests/support/scene.hpp"

namespace {

using namespace convoy;

struct Request {
  std::int32_t height, width, output_height, output_width;
  std::int32_t filter, mirror;
  std::int32_t nv12;          ///< 0 for RGB, and otherwise 1 + 2 * matrix + range.
  std::int32_t shorter_side;  ///< 0 stretches the window over the output, and -1 makes a letterbox.
  Window window;
};

Status answer(const Request& r, test::Machine& machine) {
  const auto pixels = static_cast<std::size_t>(r.height) * static_cast<std::size_t>(r.width);
  test::Bytes bytes(r.nv12 != 0 ? pixels * 3 / 2 : pixels * 3);
  if (std::fread(bytes.data(), bytes.size(), 1, stdin) != 1) return detail::invalid("the pixels are cut short");
  test::GuardedBytes input(machine, bytes.size());
  input.upload(bytes);

  Image image{input.data(), r.height, r.width, 0, r.window, r.mirror != 0};
  Normalize how = Normalize{}.resize(static_cast<Interpolation>(r.filter)).border({114});
  if (r.nv12 != 0) {
    image.chroma = input.data() + pixels;
    how = how.from_nv12(static_cast<YuvMatrix>((r.nv12 - 1) / 2), static_cast<YuvRange>((r.nv12 - 1) % 2));
  }
  const Extents output{r.output_height, r.output_width};
  if (r.shorter_side < 0) image.target = letterbox({r.height, r.width}, output)->target;
  if (r.shorter_side > 0) image.target = center_crop({r.height, r.width}, output, r.shorter_side)->target;

  const TensorDesc y(DataType::uint8, NHWC, {1, 3, output.height, output.width});
  const test::GuardedBytes result(machine, y.span_bytes());
  CONVOY_TRY(test::preprocess(machine, ImageBatch::on_host(&image, 1, 3), y, result.data(), how));
  bytes = result.download();
  std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  std::fflush(stdout);
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  test::Machine& machine = argc > 1 && std::string_view(argv[1]) == "gpu" ? test::gpu() : test::cpu();
  Status status;
  for (Request r{}; status.ok() && std::fread(&r, sizeof(r), 1, stdin) == 1;) status = answer(r, machine);
  std::fputs(status.message().c_str(), stderr);
  return status.ok() ? 0 : 1;
}
