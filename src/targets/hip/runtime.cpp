#include "targets/hip/runtime.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "microtile/error.hpp"
#include "targets/shared_library.hpp"

namespace microtile::hip {
namespace {

[[noreturn]] void refuse_runtime(std::string_view problem) {
  throw DeviceError(fmt::format("HIP needs an AMD GPU and the runtime of ROCm 7 or later: {}", problem));
}

void* open_library() {
  // One that the process has loaded already comes first, since the caller's streams and memory are its own.
  // PyTorch brings a copy, which has the name without a version.
  for (const int mode : {RTLD_NOLOAD, RTLD_LOCAL}) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so"}) {
      if (void* library = dlopen(name, RTLD_NOW | mode)) return library;
    }
  }
  refuse_runtime(dlerror());
}

Runtime load_runtime() {
  void* library = open_library();
  Runtime api{};
  const auto need = [&](const char* name, auto& function) {
    if (!find_symbol(library, name, function)) refuse_runtime(fmt::format("the one here lacks {}", name));
  };
  need("hipGetErrorString", api.hipGetErrorString);
  need("hipGetLastError", api.hipGetLastError);
  need("hipGetDeviceCount", api.hipGetDeviceCount);
  need("hipGetDevicePropertiesR0600", api.hipGetDevicePropertiesR0600);
  need("hipGetDevice", api.hipGetDevice);
  need("hipSetDevice", api.hipSetDevice);
  need("hipDeviceSynchronize", api.hipDeviceSynchronize);
  need("hipStreamSynchronize", api.hipStreamSynchronize);
  need("hipStreamGetCaptureInfo_v2", api.hipStreamGetCaptureInfo_v2);
  need("hipThreadExchangeStreamCaptureMode", api.hipThreadExchangeStreamCaptureMode);
  need("hipUserObjectCreate", api.hipUserObjectCreate);
  need("hipGraphRetainUserObject", api.hipGraphRetainUserObject);
  need("hipMalloc", api.hipMalloc);
  need("hipFree", api.hipFree);
  need("hipMallocAsync", api.hipMallocAsync);
  need("hipFreeAsync", api.hipFreeAsync);
  need("hipMemcpyAsync", api.hipMemcpyAsync);
  need("hipMemsetD8Async", api.hipMemsetD8Async);
  need("hipMemsetD32Async", api.hipMemsetD32Async);
  need("hipModuleLoadData", api.hipModuleLoadData);
  need("hipModuleGetFunction", api.hipModuleGetFunction);
  need("hipModuleLaunchKernel", api.hipModuleLaunchKernel);
  return api;
}

std::string describe(Status status) {
  return fmt::format("{} (HIP error {})", runtime().hipGetErrorString(status), status);
}

std::vector<Gpu> query_gpus() {
  int count = 0;
  if (const Status status = handled(runtime().hipGetDeviceCount(&count))) refuse_runtime(describe(status));
  std::vector<Gpu> gpus;
  for (int index = 0; index < std::min(count, Gpu::kMaxCount); ++index) {
    DeviceProperties properties{};
    check(runtime().hipGetDevicePropertiesR0600(&properties, index), fmt::format("open hip:{}", index));
    const std::string architecture = properties.architecture.data();
    gpus.push_back({index, properties.name.data(), architecture.substr(0, architecture.find(':')),
                    properties.num_cores});
  }
  return gpus;
}

const std::vector<Gpu>& gpus() {
  // Never destroyed: a tensor in static storage may be freed after this file's statics.
  static const auto* const all = new std::vector<Gpu>(query_gpus());
  return *all;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime api = load_runtime();
  return api;
}

Status handled(Status status) {
  if (status != 0) runtime().hipGetLastError();
  return status;
}

void check(Status status, std::string_view action) {
  if (handled(status) != 0) throw DeviceError(fmt::format("cannot {}: {}", action, describe(status)));
}

int count_gpus() { return static_cast<int>(gpus().size()); }

const Gpu& open_gpu(int index) {
  if (index < 0 || index >= count_gpus())
    throw DeviceError(
        fmt::format("there is no hip:{}: the number of visible GPUs is {}", index, count_gpus()));
  return gpus()[index];
}

DeviceScope::DeviceScope(const Gpu& gpu) : own_(gpu.index) {
  check(runtime().hipGetDevice(&callers_), "read the current HIP device");
  if (callers_ != own_) check(runtime().hipSetDevice(own_), "make a HIP device current");
}

DeviceScope::~DeviceScope() {
  if (callers_ != own_) handled(runtime().hipSetDevice(callers_));
}

}  // namespace microtile::hip
