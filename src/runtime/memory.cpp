#include "runtime/memory.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "microtile/error.hpp"
#include "runtime/backend.hpp"

namespace microtile {
namespace {

std::shared_ptr<void> allocate_on_heap(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kHugePage = 2 << 20;
  // Faulting in fresh memory a small page at a time takes longer than the kernel that fills it.
  const bool is_large = bytes >= 2 * kHugePage;
  const std::align_val_t alignment{is_large ? kHugePage : kCacheLine};
  void* memory = ::operator new(bytes, alignment);
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [alignment](void* dropped) { ::operator delete(dropped, alignment); }};
}

Tensor allocate(const Shape& shape, DType dtype, Device device, const Context& context,
                Platform::Lifetime lifetime) {
  const auto bytes = static_cast<std::size_t>(count_bytes(shape, dtype));
  if (context.allocate) {
    Tensor tensor = context.allocate(shape, dtype, device);
    if (tensor.shape() != shape || tensor.dtype() != dtype || tensor.device() != device ||
        !tensor.is_contiguous()) {
      throw ValueError(fmt::format(
          "the allocator must return a contiguous {} [{}] on {}, got {} [{}] with strides [{}] on {}",
          name(dtype), fmt::join(shape, ", "), to_string(device), name(tensor.dtype()),
          fmt::join(tensor.shape(), ", "), fmt::join(tensor.strides(), ", "), to_string(tensor.device())));
    }
    if (tensor.data() == nullptr && bytes > 0) {
      throw ValueError(fmt::format("the allocator returned no memory for {} [{}] on {}", name(dtype),
                                   fmt::join(shape, ", "), to_string(device)));
    }
    return tensor;
  }
  std::shared_ptr<void> owner =
      device.kind == Device::Kind::cpu
          ? allocate_on_heap(bytes)
          : runtime::platform(device.kind).allocate(device.index, bytes, lifetime, context.stream);
  void* data = owner.get();
  return {data, dtype, shape, {}, device, std::move(owner)};
}

}  // namespace

std::int64_t count_bytes(const Shape& shape, DType dtype) {
  std::int64_t bytes = ceildiv(info(dtype).bits, 8);
  bool empty = false;
  for (const std::int64_t extent : shape) {
    empty = empty || extent == 0;
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) {
      throw ValueError(fmt::format("shape [{}] must have no negative extent and take under 2^63 bytes",
                                   fmt::join(shape, ", ")));
    }
  }
  return empty ? 0 : bytes;
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device, const Context& context) {
  return allocate(shape, dtype, device, context, Platform::Lifetime::result);
}

Tensor empty_scratch(const Shape& shape, DType dtype, Device device, const Context& context) {
  return allocate(shape, dtype, device, context, Platform::Lifetime::scratch);
}

void copy_bytes(void* dst, Device dst_device, const void* src, Device src_device, std::size_t bytes,
                const Context& context) {
  if (bytes == 0) return;
  const bool from_gpu = src_device.kind != Device::Kind::cpu;
  const bool to_gpu = dst_device.kind != Device::Kind::cpu;
  if (!from_gpu && !to_gpu) {
    std::memcpy(dst, src, bytes);
    return;
  }
  if (from_gpu && to_gpu && src_device.kind != dst_device.kind) {
    throw ValueError(fmt::format("cannot copy from {} to {}: go through the CPU", to_string(src_device),
                                 to_string(dst_device)));
  }
  const Device gpu = to_gpu ? dst_device : src_device;
  const Platform& platform = runtime::platform(gpu.kind);
  // One stream cannot order the work of two devices.
  if (from_gpu && src_device != gpu) platform.wait_for_device(src_device.index);
  platform.copy(gpu.index, dst, src, bytes, context.stream);
  if (src_device != dst_device) platform.wait_for_stream(gpu.index, context.stream);
}

void fill_bits(const Tensor& tensor, std::uint32_t bits, const Context& context) {
  const auto count = static_cast<std::size_t>(tensor.size());
  if (count == 0) return;
  const bool words = info(tensor.dtype()).bits == 32;
  if (const Device device = tensor.device(); device.kind != Device::Kind::cpu) {
    runtime::platform(device.kind)
        .fill(device.index, tensor.data(), bits, words ? 4 : 1, count, context.stream);
  } else if (words) {
    auto* memory = static_cast<std::byte*>(tensor.data());
    for (std::size_t i = 0; i < count; ++i) std::memcpy(memory + i * sizeof bits, &bits, sizeof bits);
  } else {
    std::memset(tensor.data(), static_cast<unsigned char>(bits), count);
  }
}

}  // namespace microtile
