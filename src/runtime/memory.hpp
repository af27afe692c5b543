#pragma once

#include <cstddef>
#include <cstdint>

#include "microtile/tensor.hpp"

namespace microtile {

/// The size of a contiguous tensor. Throws a ValueError for a negative extent or a size past 2^63 bytes.
std::int64_t count_bytes(const Shape& shape, DType dtype);

/// Like Tensor::empty, for memory that is dropped before the call returns.
Tensor empty_scratch(const Shape& shape, DType dtype, Device device, const Context& context);

/// Within one GPU the copy is queued on the context's stream; any other has finished on return.
void copy_bytes(void* dst, Device dst_device, const void* src, Device src_device, std::size_t bytes,
                const Context& context);

/// Sets each element of a contiguous tensor of 8-bit or 32-bit elements to the low bits of `bits`.
void fill_bits(const Tensor& tensor, std::uint32_t bits, const Context& context);

}  // namespace microtile
