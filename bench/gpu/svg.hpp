// The few shapes that a chart needs.
#pragma once

#include <sstream>
#include <string>

namespace convoy::bench {

class Svg {
 public:
  static constexpr const char* kFirstLine = "<!-- Drawn by convoy_bench. -->";

  Svg(double width, double height) {
    out_.precision(5);
    out_ << kFirstLine << "\n<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << height
         << "' font-family='sans-serif' font-size='12'>\n";
    rectangle(0, 0, width, height, "white");
  }

  void rectangle(double x, double y, double width, double height, const char* colour) {
    out_ << "<rect x='" << x << "' y='" << y << "' width='" << width << "' height='" << height << "' fill='" << colour
         << "'/>\n";
  }

  void line(double x1, double y1, double x2, double y2, const char* colour) {
    out_ << "<path d='M" << x1 << ' ' << y1 << 'L' << x2 << ' ' << y2 << "' stroke='" << colour << "'/>\n";
  }

  void dot(double x, double y, const char* colour, const std::string& tooltip) {
    out_ << "<circle cx='" << x << "' cy='" << y << "' r='3.5' fill='" << colour << "'><title>" << escaped(tooltip)
         << "</title></circle>\n";
  }

  /// `anchor` is start, middle or end.
  void text(double x, double y, const char* anchor, const std::string& words) {
    out_ << "<text x='" << x << "' y='" << y + 4 << "' text-anchor='" << anchor << "'>" << escaped(words)
         << "</text>\n";
  }

  [[nodiscard]] std::string finished() const { return out_.str() + "</svg>\n"; }

 private:
  static std::string escaped(const std::string& words) {
    std::string result;
    for (const char c : words)
      result += c == '<' || c == '>' || c == '&' ? "&#" + std::to_string(c) + ";" : std::string(1, c);
    return result;
  }

  std::ostringstream out_;
};

}  // namespace convoy::bench
