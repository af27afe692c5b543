#include "targets/cuda/driver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "microtile/error.hpp"
#include "targets/shared_library.hpp"

namespace microtile::cuda {
namespace {

[[noreturn]] void refuse_driver(std::string_view problem) {
  throw DeviceError(
      fmt::format("CUDA needs an NVIDIA GPU and its driver, for CUDA 12 or later: {}", problem));
}

std::string describe(const Driver& api, Status status) {
  const char* text = nullptr;
  api.cuGetErrorString(status, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", status);
}

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse_driver(dlerror());
  Driver api{};
  const auto need = [&](const char* name, auto& function) {
    if (!find_symbol(library, name, function)) refuse_driver(fmt::format("the driver here lacks {}", name));
  };
  need("cuInit", api.cuInit);
  need("cuGetErrorString", api.cuGetErrorString);
  need("cuDriverGetVersion", api.cuDriverGetVersion);
  need("cuDeviceGetCount", api.cuDeviceGetCount);
  need("cuDeviceGet", api.cuDeviceGet);
  need("cuDeviceGetName", api.cuDeviceGetName);
  need("cuDeviceGetAttribute", api.cuDeviceGetAttribute);
  need("cuDevicePrimaryCtxRetain", api.cuDevicePrimaryCtxRetain);
  need("cuCtxGetCurrent", api.cuCtxGetCurrent);
  need("cuCtxPushCurrent_v2", api.cuCtxPushCurrent_v2);
  need("cuCtxPopCurrent_v2", api.cuCtxPopCurrent_v2);
  need("cuCtxSynchronize", api.cuCtxSynchronize);
  need("cuStreamSynchronize", api.cuStreamSynchronize);
  need("cuStreamGetCaptureInfo_v2", api.cuStreamGetCaptureInfo_v2);
  need("cuThreadExchangeStreamCaptureMode", api.cuThreadExchangeStreamCaptureMode);
  need("cuUserObjectCreate", api.cuUserObjectCreate);
  need("cuGraphRetainUserObject", api.cuGraphRetainUserObject);
  need("cuMemAlloc_v2", api.cuMemAlloc_v2);
  need("cuMemFree_v2", api.cuMemFree_v2);
  need("cuMemAllocAsync", api.cuMemAllocAsync);
  need("cuMemFreeAsync", api.cuMemFreeAsync);
  need("cuMemcpyAsync", api.cuMemcpyAsync);
  need("cuMemsetD8Async", api.cuMemsetD8Async);
  need("cuMemsetD32Async", api.cuMemsetD32Async);
  need("cuModuleLoadData", api.cuModuleLoadData);
  need("cuModuleGetFunction", api.cuModuleGetFunction);
  need("cuFuncSetAttribute", api.cuFuncSetAttribute);
  need("cuTensorMapEncodeTiled", api.cuTensorMapEncodeTiled);
  need("cuLaunchKernelEx", api.cuLaunchKernelEx);
  if (const Status status = api.cuInit(0)) refuse_driver(describe(api, status));
  return api;
}

Gpu query_gpu(int index) {
  const Driver& api = driver();
  const RelaxedCapture relaxed;
  const std::string action = fmt::format("open cuda:{}", index);
  int device = 0;
  check(api.cuDeviceGet(&device, index), action);
  std::array<char, 256> name{};
  check(api.cuDeviceGetName(name.data(), static_cast<int>(name.size()), device), action);
  Gpu gpu{.index = index, .name = name.data()};
  check(api.cuDeviceGetAttribute(&gpu.major, kComputeCapabilityMajor, device), action);
  check(api.cuDeviceGetAttribute(&gpu.minor, kComputeCapabilityMinor, device), action);
  check(api.cuDeviceGetAttribute(&gpu.num_cores, kMultiprocessorCount, device), action);
  check(api.cuDevicePrimaryCtxRetain(&gpu.context, device), action);
  return gpu;
}

}  // namespace

const Driver& driver() {
  static const Driver api = load_driver();
  return api;
}

std::string describe(Status status) { return describe(driver(), status); }

void check(Status status, std::string_view action) {
  if (status != 0) throw DeviceError(fmt::format("cannot {}: {}", action, describe(status)));
}

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the CUDA devices");
  return std::min(count, Gpu::kMaxCount);
}

const Gpu& open_gpu(int index) {
  static const int count = count_gpus();
  if (index < 0 || index >= count) {
    throw DeviceError(fmt::format("there is no cuda:{}: the number of visible GPUs is {}", index, count));
  }
  // Never destroyed: a tensor in static storage may be freed after this file's statics.
  static std::array<std::atomic<const Gpu*>, Gpu::kMaxCount> gpus;
  static std::mutex opening;
  std::atomic<const Gpu*>& gpu = gpus[index];
  if (gpu == nullptr) {
    const std::lock_guard lock(opening);
    if (gpu == nullptr) gpu = new Gpu(query_gpu(index));
  }
  return *gpu;
}

ContextScope::ContextScope(const Gpu& gpu) {
  Handle current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "read the current CUDA context");
  if (current == gpu.context) return;
  check(driver().cuCtxPushCurrent_v2(gpu.context), "make a CUDA context current");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent_v2(&popped);
}

}  // namespace microtile::cuda
