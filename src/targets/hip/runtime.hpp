// The part of the HIP runtime's interface that microtile uses. It is declared here and loaded at run time, so
// that one build works with or without ROCm.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace microtile::hip {

/// A hipError_t; zero is success.
using Status = int;
/// A stream, module, function, graph or user object.
using Handle = void*;

constexpr Status kImplicitCapture = 906;
constexpr int kCopyByAddress = 4;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kCaptureStatusActive = 1;
constexpr unsigned kUserObjectNoDestructorSync = 1;
constexpr unsigned kGraphUserObjectMove = 1;

/// hipDeviceProp_tR0600, whose name fixes its layout.
struct alignas(8) DeviceProperties {
  std::array<char, 256> name;
  std::array<std::byte, 132> before_cores;
  int num_cores;
  std::array<std::byte, 768> before_architecture;
  /// With its features, as in "gfx950:sramecc+:xnack-".
  std::array<char, 256> architecture;
  std::array<std::byte, 56> rest;
};
static_assert(offsetof(DeviceProperties, num_cores) == 388 &&
              offsetof(DeviceProperties, architecture) == 1160 && sizeof(DeviceProperties) == 1472);

/// Each member is named as its symbol.
struct Runtime {
  const char* (*hipGetErrorString)(Status);
  Status (*hipGetLastError)();
  Status (*hipGetDeviceCount)(int* count);
  Status (*hipGetDevicePropertiesR0600)(DeviceProperties* properties, int device);
  Status (*hipGetDevice)(int* device);
  Status (*hipSetDevice)(int device);
  Status (*hipDeviceSynchronize)();
  Status (*hipStreamSynchronize)(Handle stream);
  Status (*hipStreamGetCaptureInfo_v2)(Handle stream, int* status, unsigned long long* id, Handle* graph,
                                       const Handle** dependencies, std::size_t* num_dependencies);
  Status (*hipThreadExchangeStreamCaptureMode)(int* mode);
  Status (*hipUserObjectCreate)(Handle* object, void* data, void (*destroy)(void*), unsigned references,
                                unsigned flags);
  Status (*hipGraphRetainUserObject)(Handle graph, Handle object, unsigned references, unsigned flags);
  Status (*hipMalloc)(void** memory, std::size_t bytes);
  Status (*hipFree)(void* memory);
  Status (*hipMallocAsync)(void** memory, std::size_t bytes, Handle stream);
  Status (*hipFreeAsync)(void* memory, Handle stream);
  Status (*hipMemcpyAsync)(void* dst, const void* src, std::size_t bytes, int kind, Handle stream);
  Status (*hipMemsetD8Async)(void* dst, unsigned char value, std::size_t count, Handle stream);
  Status (*hipMemsetD32Async)(void* dst, int value, std::size_t count, Handle stream);
  Status (*hipModuleLoadData)(Handle* module, const void* image);
  Status (*hipModuleGetFunction)(Handle* function, Handle module, const char* name);
  Status (*hipModuleLaunchKernel)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                  unsigned block_x, unsigned block_y, unsigned block_z,
                                  unsigned dynamic_shared_bytes, Handle stream, void** parameters,
                                  void** extra);
};

/// Throws a DeviceError that says what is needed if there is none.
const Runtime& runtime();

/// Returns `status`. The runtime keeps a failure for the thread's next hipGetLastError, where a framework
/// would take it for that of its own launch, so every result passes through here or through `check`.
Status handled(Status status);

/// Throws a DeviceError, "cannot <action>: <reason>", unless `status` is success.
void check(Status status, std::string_view action);

struct Gpu {
  static constexpr int kMaxCount = 64;

  int index;
  std::string name;
  /// Without its features, which a code object built for none in particular accepts.
  std::string architecture;
  int num_cores;
};

int count_gpus();
/// Throws a DeviceError if there is no such device.
const Gpu& open_gpu(int index);

/// Makes a device current on this thread while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(const Gpu& gpu);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int callers_ = 0;
  int own_;
};

/// While it lives, this thread may load code and allocate without breaking any thread's graph capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { runtime().hipThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { runtime().hipThreadExchangeStreamCaptureMode(&mode_); }

 private:
  int mode_ = kCaptureModeRelaxed;
};

}  // namespace microtile::hip
