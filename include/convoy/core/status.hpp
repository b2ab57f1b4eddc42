// How every call reports failure: convoy never throws, aborts or prints unasked.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <memory>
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
  CONVOY_COLD Status(StatusCode code, std::string message)
      : code_(code), message_(new std::string(std::move(message))) {}
  Status(const Status& other) : code_(other.code_), message_(other.message_ ? copy_of(*other.message_) : nullptr) {}
  Status(Status&&) = default;

  // Returns nothing, because nvcc takes the reference that an assignment returns for a discarded status, and warns.
  void operator=(Status other) noexcept {  // NOLINT(misc-unconventional-assign-operator)
    code_ = other.code_;
    message_.swap(other.message_);
  }

  [[nodiscard]] bool ok() const { return code_ == StatusCode::ok; }
  [[nodiscard]] StatusCode code() const { return code_; }

  [[nodiscard]] const std::string& message() const {
    static const std::string* const none = new std::string;  // Never destroyed, so it can be used during the exit.
    return message_ ? *message_ : *none;
  }

 private:
  struct Delete {
    CONVOY_COLD void operator()(const std::string* message) const { delete message; }
  };

  CONVOY_COLD static const std::string* copy_of(const std::string& message) { return new std::string(message); }

  StatusCode code_ = StatusCode::ok;
  /// Behind a pointer, so that passing on a success inlines nothing of std::string.
  std::unique_ptr<const std::string, Delete> message_;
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

/// One argument of text(), with its type erased: a function for each list of types would be hundreds to compile.
class TextPart {
 public:
  template <class T>
  explicit TextPart(const T& part) : data_(&part), append_(append<T>) {}

  template <std::size_t Size>
  explicit TextPart(const char (&literal)[Size]) : data_(literal), append_(append_characters) {}

  void append_to(std::string& out) const { append_(out, data_); }

 private:
  template <class T>
  static void append(std::string& out, const void* part) {
    append_text(out, *static_cast<const T*>(part));
  }

  static void append_characters(std::string& out, const void* first) { out += static_cast<const char*>(first); }

  const void* data_;
  void (*append_)(std::string&, const void*);
};

CONVOY_COLD inline std::string joined(std::initializer_list<TextPart> parts) {
  std::string out;
  for (const TextPart& part : parts) part.append_to(out);
  return out;
}

CONVOY_COLD inline Status failure(StatusCode code, std::initializer_list<TextPart> parts) {
  return {code, joined(parts)};
}

/// Joins strings, numbers, pointers and anything that has a to_string. Spares the headers <sstream>.
template <class... Parts>
std::string text(const Parts&... parts) {
  return joined({TextPart(parts)...});
}

template <class... Parts>
Status invalid(const Parts&... parts) {
  return failure(StatusCode::invalid_argument, {TextPart(parts)...});
}

template <class... Parts>
Status unsupported(const Parts&... parts) {
  return failure(StatusCode::unsupported, {TextPart(parts)...});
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
