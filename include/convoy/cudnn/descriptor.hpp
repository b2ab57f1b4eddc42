// cuDNN's graph API, which is C with untyped attributes, behind owners that report a Status.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <cudnn.h>

#include "convoy/core/status.hpp"

namespace convoy::detail::cudnn {

inline Status check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return {};
  return {StatusCode::cudnn_error, text("cuDNN answered ", cudnnGetErrorString(status), " to ", what)};
}

/// cuDNN lets one thread at a time use a handle, and keeps the stream in it.
class Handle {
 public:
  Status create() { return check(cudnnCreate(&handle_), "cudnnCreate"); }

  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (handle_ != nullptr) cudnnDestroy(handle_);
  }

  /// Returns use(cudnnHandle_t), called under the lock with `stream` set.
  template <class Use>
  auto with(Stream stream, Use use) -> decltype(use(cudnnHandle_t{})) {
    const std::scoped_lock lock(mutex_);
    CONVOY_TRY(check(cudnnSetStream(handle_, stream), "cudnnSetStream"));
    return use(handle_);
  }

 private:
  std::mutex mutex_;
  cudnnHandle_t handle_ = nullptr;
};

/// A descriptor is built by chaining set() calls and finalize(). The first failure is kept, and passes on to whatever
/// is built from it.
class Descriptor {
 public:
  Descriptor() = default;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    status_ = check(cudnnBackendCreateDescriptor(type, &raw), "creating a descriptor");
    if (status_.ok()) raw_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  [[nodiscard]] cudnnBackendDescriptor_t get() const { return raw_.get(); }
  [[nodiscard]] const Status& status() const { return status_; }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    if (!status_.ok()) return *this;
    status_ =
        check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(values.size()), values.data()),
              "setting an attribute");
    return *this;
  }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector<T>{value});
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<std::int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) { return set_all(name, {part}); }

  /// Keeps the parts alive, since cuDNN may only point to them.
  Descriptor& set_all(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> raw;
    for (const Descriptor& part : parts) {
      if (status_.ok()) status_ = part.status_;
      parts_.push_back(part.raw_);
      parts_.insert(parts_.end(), part.parts_.begin(), part.parts_.end());
      raw.push_back(part.get());
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  }

  Descriptor finalize(const char* what) {
    if (status_.ok()) status_ = check(cudnnBackendFinalize(get()), what);
    return *this;
  }

  /// Gives an attribute's values, or none if cuDNN refuses.
  template <class T>
  [[nodiscard]] std::vector<T> values(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                      std::int64_t most) const {
    std::vector<T> result(static_cast<std::size_t>(most));
    std::int64_t count = 0;
    if (!status_.ok() ||
        cudnnBackendGetAttribute(get(), name, type, most, &count, result.data()) != CUDNN_STATUS_SUCCESS) {
      return {};
    }
    result.resize(static_cast<std::size_t>(count < most ? count : most));
    return result;
  }

  /// The descriptors that an attribute holds. Each keeps this one alive.
  [[nodiscard]] std::vector<Descriptor> children(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                                 std::int64_t most) const {
    std::vector<Descriptor> result;
    std::vector<cudnnBackendDescriptor_t> raw;
    for (std::int64_t i = 0; i < most; ++i) {
      result.emplace_back(type);
      result.back().parts_ = parts_;
      result.back().parts_.push_back(raw_);
      raw.push_back(result.back().get());
    }
    std::int64_t count = 0;
    if (!status_.ok() || most == 0 ||
        cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, raw.data()) !=
            CUDNN_STATUS_SUCCESS) {
      return {};
    }
    result.resize(static_cast<std::size_t>(count < most ? count : most));
    return result;
  }

  [[nodiscard]] std::int64_t count_children(cudnnBackendAttributeName_t name) const {
    std::int64_t count = 0;
    if (status_.ok()) cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
    return count;
  }

 private:
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> raw_;
  Status status_;
};

}  // namespace convoy::detail::cudnn
