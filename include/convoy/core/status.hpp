// How every call reports failure: convoy never throws, aborts or prints unasked.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "convoy/core/config.hpp"

namespace convoy {

enum class StatusCode : std::uint8_t {
  ok,
  invalid_argument,  ///< The problem or a pointer is wrong. Nothing was launched.
  unsupported,       ///< The problem is valid, but the types or the algorithm asked for cannot run it.
  no_device,         ///< There is no driver, or no GPU.
  no_kernel_image,   ///< The program was not compiled for this GPU.
  out_of_memory,
  cuda_error,
  cudnn_error,
  file_error,  ///< A tuning cache cannot be read or written, or is damaged.
};

/// Success, or a code with a message that names the argument, its value and the remedy.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}
  Status(const Status&) = default;
  Status(Status&&) = default;

  // Returns nothing, because nvcc takes the reference that an assignment returns for a discarded status, and warns.
  void operator=(Status other) noexcept {  // NOLINT(misc-unconventional-assign-operator)
    code_ = other.code_;
    message_ = std::move(other.message_);
  }

  [[nodiscard]] bool ok() const { return code_ == StatusCode::ok; }
  [[nodiscard]] StatusCode code() const { return code_; }
  [[nodiscard]] const std::string& message() const { return message_; }

 private:
  StatusCode code_ = StatusCode::ok;
  std::string message_;
};

/// A value, or the reason why there is none. A failed result holds an empty T, so reading it is safe.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) {}
  Result(const Result&) = default;
  Result(Result&&) noexcept = default;

  void operator=(Result other) noexcept {  // NOLINT(misc-unconventional-assign-operator): as for Status
    status_ = std::move(other.status_);
    value_ = std::move(other.value_);
  }

  [[nodiscard]] bool ok() const { return status_.ok(); }
  [[nodiscard]] const Status& status() const { return status_; }

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

 private:
  Status status_;
  T value_{};
};

namespace detail {

template <class T>
CONVOY_COLD void append_text(std::string& out, const T& part) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    out += part;
  } else if constexpr (std::is_integral_v<T>) {
    out += std::to_string(part);
  } else if constexpr (std::is_floating_point_v<T> || std::is_pointer_v<T>) {
    std::array<char, 32> digits{};
    if constexpr (std::is_pointer_v<T>) {
      std::snprintf(digits.data(), digits.size(), "%p", static_cast<const void*>(part));
    } else {
      std::snprintf(digits.data(), digits.size(), "%.4g", static_cast<double>(part));
    }
    out += digits.data();
  } else {
    out += to_string(part);
  }
}

/// Joins strings, numbers, pointers and anything that has a to_string. Spares the headers <sstream>.
template <class... Parts>
CONVOY_COLD std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

template <class... Parts>
CONVOY_COLD Status invalid(const Parts&... parts) {
  return {StatusCode::invalid_argument, text(parts...)};
}

template <class... Parts>
CONVOY_COLD Status unsupported(const Parts&... parts) {
  return {StatusCode::unsupported, text(parts...)};
}

}  // namespace detail
}  // namespace convoy

/// Returns from the enclosing function if `expression`, a Status, is a failure.
#define CONVOY_TRY(expression)                                                \
  do {                                                                        \
    if (::convoy::Status convoy_status = (expression); !convoy_status.ok()) { \
      return convoy_status;                                                   \
    }                                                                         \
  } while (false)
