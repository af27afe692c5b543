#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace microtile {

/// One vendor's devices, by their numbers. Each call throws a DeviceError that says what is missing if there
/// is no driver or no such device, and leaves the calling thread's current device as it was.
class Platform {
 public:
  enum class Lifetime : std::uint8_t {
    /// Taken and returned in the stream's order. It must be dropped while the stream exists, and within the
    /// graph capture that made it, if one did.
    scratch,
    /// May outlive the stream.
    result,
  };

  virtual ~Platform() = default;

  virtual int count_devices() const = 0;
  /// As in "A100, of compute capability 8.0".
  virtual std::string describe(int device) const = 0;
  virtual int num_cores(int device) const = 0;

  virtual std::shared_ptr<void> allocate(int device, std::size_t bytes, Lifetime lifetime,
                                         void* stream) const = 0;
  /// Either side may be on the host, or on another of the platform's devices.
  virtual void copy(int device, void* dst, const void* src, std::size_t bytes, void* stream) const = 0;
  /// Sets `count` elements of one or four bytes.
  virtual void fill(int device, void* dst, std::uint32_t bits, int element_bytes, std::size_t count,
                    void* stream) const = 0;
  virtual void wait_for_stream(int device, void* stream) const = 0;
  virtual void wait_for_device(int device) const = 0;
};

namespace cuda {
const Platform& platform();
}
namespace hip {
const Platform& platform();
}

}  // namespace microtile
