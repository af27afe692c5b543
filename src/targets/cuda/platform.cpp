#include "targets/platform.hpp"

#include <fmt/format.h>

#include "targets/cuda/device_memory.hpp"

namespace microtile::cuda {
namespace {

class Cuda final : public Platform {
  int count_devices() const override { return count_gpus(); }

  std::string describe(int device) const override {
    const Gpu& gpu = open_gpu(device);
    return fmt::format("{}, of compute capability {}.{}", gpu.name, gpu.major, gpu.minor);
  }

  int num_cores(int device) const override { return open_gpu(device).num_cores; }

  std::shared_ptr<void> allocate(int device, std::size_t bytes, Lifetime lifetime,
                                 Handle stream) const override {
    return (lifetime == Lifetime::scratch ? allocate_scratch : allocate_result)(open_gpu(device), bytes,
                                                                                stream);
  }

  void copy(int device, void* dst, const void* src, std::size_t bytes, Handle stream) const override {
    const ContextScope scope(open_gpu(device));
    check(driver().cuMemcpyAsync(dst, src, bytes, stream),
          fmt::format("copy {} bytes on cuda:{}", bytes, device));
  }

  void fill(int device, void* dst, std::uint32_t bits, int element_bytes, std::size_t count,
            Handle stream) const override {
    const ContextScope scope(open_gpu(device));
    check(element_bytes == 4 ? driver().cuMemsetD32Async(dst, bits, count, stream)
                             : driver().cuMemsetD8Async(dst, static_cast<unsigned char>(bits), count, stream),
          "fill a tensor");
  }

  void wait_for_stream(int device, Handle stream) const override {
    const ContextScope scope(open_gpu(device));
    const RelaxedCapture relaxed;
    check(driver().cuStreamSynchronize(stream), fmt::format("wait for a stream of cuda:{}", device));
  }

  void wait_for_device(int device) const override {
    const ContextScope scope(open_gpu(device));
    check(driver().cuCtxSynchronize(), fmt::format("wait for cuda:{}", device));
  }
};

}  // namespace

const Platform& platform() {
  // Never destroyed: other threads may still be launching as the process exits.
  static const auto* const instance = new Cuda;
  return *instance;
}

}  // namespace microtile::cuda
