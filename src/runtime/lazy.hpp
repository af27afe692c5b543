#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace microtile::runtime {

/// A value that the first thread to ask for it makes. If that throws, the next one tries again, which
/// libstdc++'s call_once does not allow on every platform.
template <class T>
class Lazy {
 public:
  template <class Make>
  const T& get(const Make& make) const {
    if (!is_made_) {
      const std::lock_guard lock(making_);
      if (!is_made_) value_.emplace(make());
      is_made_ = true;
    }
    return *value_;
  }

 private:
  mutable std::optional<T> value_;
  mutable std::atomic<bool> is_made_ = false;
  mutable std::mutex making_;
};

}  // namespace microtile::runtime
