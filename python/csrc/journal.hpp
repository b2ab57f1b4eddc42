// What ran where, for convoy_torch.report(). It is one list for the process, because backward has threads of its own.
#pragma once

#include <ATen/core/Tensor.h>
#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace convoy_torch {

class Journal {
 public:
  /// The operation, its operands, who ran it, and what was fused or why convoy did not run it.
  using Line = std::array<std::string, 4>;

  void set_open(bool open) { is_open_ = open; }

  /// `part` follows the operation's name, as " backward" does. A closed journal costs a call nothing but this test.
  void write(const char* part, bool transposed, const at::Tensor& x, const at::Tensor& w, bool on_convoy,
             const std::string& detail) {
    if (!is_open_) return;
    Line line{c10::str(transposed ? "conv_transpose" : "conv", w.dim() - 2, "d", part),
              c10::str(x.device(), " ", c10::getDtypeNames(x.scalar_type()).first, " ", x.sizes(), " * ", w.sizes()),
              on_convoy ? "convoy" : "PyTorch", detail};
    const std::scoped_lock lock(mutex_);
    lines_.push_back(std::move(line));
  }

  std::vector<Line> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  std::atomic<bool> is_open_ = false;
  std::mutex mutex_;
  std::vector<Line> lines_;
};

inline Journal journal;

}  // namespace convoy_torch
