// The part of the CUDA driver's interface that microtile uses. It is declared here and loaded at run time, so
// that one build works with or without a GPU and needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace microtile::cuda {

/// A CUresult; zero is success.
using Status = int;
/// A context, stream, module, function, graph or user object.
using Handle = void*;

constexpr int kMultiprocessorCount = 16;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kClusterDimension = 4;
constexpr int kProgrammaticStreamSerialization = 6;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kCaptureStatusActive = 1;
constexpr unsigned kUserObjectNoDestructorSync = 1;
constexpr unsigned kGraphUserObjectMove = 1;
constexpr int kTensorMapUint8 = 0;
constexpr int kTensorMapInterleaveNone = 0;
constexpr int kTensorMapFillZero = 0;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned num_attributes;
};

struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// Each member is named as its symbol. Device memory is named by an ordinary pointer.
struct Driver {
  Status (*cuInit)(unsigned flags);
  Status (*cuGetErrorString)(Status, const char** text);
  Status (*cuDriverGetVersion)(int* version);
  Status (*cuDeviceGetCount)(int* count);
  Status (*cuDeviceGet)(int* device, int index);
  Status (*cuDeviceGetName)(char* name, int capacity, int device);
  Status (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  Status (*cuDevicePrimaryCtxRetain)(Handle* context, int device);
  Status (*cuCtxGetCurrent)(Handle* context);
  Status (*cuCtxPushCurrent_v2)(Handle context);
  Status (*cuCtxPopCurrent_v2)(Handle* context);
  Status (*cuCtxSynchronize)();
  Status (*cuStreamSynchronize)(Handle stream);
  Status (*cuStreamGetCaptureInfo_v2)(Handle stream, int* status, std::uint64_t* id, Handle* graph,
                                      const Handle** dependencies, std::size_t* num_dependencies);
  Status (*cuThreadExchangeStreamCaptureMode)(int* mode);
  Status (*cuUserObjectCreate)(Handle* object, void* data, void (*destroy)(void*), unsigned references,
                               unsigned flags);
  Status (*cuGraphRetainUserObject)(Handle graph, Handle object, unsigned references, unsigned flags);
  Status (*cuMemAlloc_v2)(void** memory, std::size_t bytes);
  Status (*cuMemFree_v2)(void* memory);
  Status (*cuMemAllocAsync)(void** memory, std::size_t bytes, Handle stream);
  Status (*cuMemFreeAsync)(void* memory, Handle stream);
  Status (*cuMemcpyAsync)(void* dst, const void* src, std::size_t bytes, Handle stream);
  Status (*cuMemsetD8Async)(void* dst, unsigned char value, std::size_t count, Handle stream);
  Status (*cuMemsetD32Async)(void* dst, unsigned value, std::size_t count, Handle stream);
  Status (*cuModuleLoadData)(Handle* module, const void* image);
  Status (*cuModuleGetFunction)(Handle* function, Handle module, const char* name);
  Status (*cuFuncSetAttribute)(Handle function, int attribute, int value);
  Status (*cuTensorMapEncodeTiled)(TensorMap* map, int type, std::uint32_t rank, void* data,
                                   const std::uint64_t* shape, const std::uint64_t* strides,
                                   const std::uint32_t* box, const std::uint32_t* steps, int interleave,
                                   int swizzle, int l2_promotion, int fill);
  Status (*cuLaunchKernelEx)(const LaunchConfig* config, Handle function, void** parameters, void** extra);
};

/// The initialised driver. Throws a DeviceError that says what is needed if there is none.
const Driver& driver();

std::string describe(Status status);
/// Throws a DeviceError, "cannot <action>: <reason>", unless `status` is success.
void check(Status status, std::string_view action);

/// One device and its primary context, which it shares with the CUDA runtime and PyTorch.
struct Gpu {
  static constexpr int kMaxCount = 64;

  int index;
  std::string name;
  int major;
  int minor;
  int num_cores;
  Handle context;
};

int count_gpus();
/// Throws a DeviceError if there is no such device.
const Gpu& open_gpu(int index);

/// Makes a device's context current on this thread while it lives.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
};

/// While it lives, this thread may load code and allocate without breaking any thread's graph capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  int mode_ = kCaptureModeRelaxed;
};

}  // namespace microtile::cuda
