#include "ops/overlap.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace microtile::ops {
namespace {

std::int64_t element_bytes(const Tensor& tensor) { return info(tensor.dtype()).bits / 8; }

/// Addresses from `first` up to `end`.
struct Span {
  std::int64_t first;
  std::int64_t end;
};

/// What a tensor covers, leaving out the axes whose stride is a multiple of `pitch` bytes, if that is given.
Span span_of(const Tensor& tensor, std::int64_t pitch = 0) {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::intptr_t>(tensor.data()));
  Span span{address, address + element_bytes(tensor)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const std::int64_t stride = tensor.strides()[axis] * element_bytes(tensor);
    if (pitch != 0 && stride % pitch == 0) continue;
    (stride < 0 ? span.first : span.end) += stride * (tensor.shape()[axis] - 1);
  }
  return span;
}

/// Whether the two keep to different columns when memory is seen as rows as long as one of `a`'s strides.
bool interleave(const Tensor& a, const Tensor& b) {
  return std::any_of(a.strides().begin(), a.strides().end(), [&](std::int64_t stride) {
    const std::int64_t pitch = std::abs(stride) * element_bytes(a);
    if (pitch == 0) return false;
    const Span left = span_of(a, pitch);
    const Span right = span_of(b, pitch);
    const std::int64_t gap = ((right.first - left.first) % pitch + pitch) % pitch;
    return left.end - left.first <= gap && gap + (right.end - right.first) <= pitch;
  });
}

}  // namespace

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  // Each step must clear all that the axes with smaller steps can reach.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const std::int64_t step = std::abs(tensor.strides()[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      const std::int64_t other_step = std::abs(tensor.strides()[other]);
      if (other != axis && other_step <= step) reach += other_step * (tensor.shape()[other] - 1);
    }
    if (step <= reach) return true;
  }
  return false;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  // Tensors that only describe a call for an explanation have no memory.
  if (a.size() == 0 || b.size() == 0 || a.data() == nullptr || b.data() == nullptr) return false;
  const Span left = span_of(a);
  const Span right = span_of(b);
  return left.first < right.end && right.first < left.end && !interleave(a, b) && !interleave(b, a);
}

}  // namespace microtile::ops
