#include <cstdint>
#include <utility>

#include "microtile/tensor.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace {

constexpr int kFractalRows = 16;
constexpr int kWidestGroup = 1024;

/// Reads c0 from an array that spells out its groups of columns.
int declared_c0(const Tensor& array, const Shape& shape) {
  const std::int64_t c0 = array.shape().back();
  if (c0 < 1 || c0 > kWidestGroup) {
    reject("Fractal: the last axis of an array of shape {} declares c0, which must be from 1 to {}",
           array.shape(), kWidestGroup);
  }
  const Shape padded = padded_fractal_shape(shape, static_cast<int>(c0));
  const std::int64_t rows = padded[padded.size() - 2];
  const std::int64_t groups = padded.back() / c0;
  Shape by_rows(shape.begin(), shape.end() - 2);
  Shape by_fractals = by_rows;
  by_rows.insert(by_rows.end(), {groups, rows, c0});
  by_fractals.insert(by_fractals.end(), {groups, rows / kFractalRows, kFractalRows, c0});
  if (array.shape() != by_rows && array.shape() != by_fractals) {
    reject("Fractal: for shape {} with c0 = {}, an array with more axes must have shape {} or {}, got {}",
           shape, c0, by_rows, by_fractals, array.shape());
  }
  return static_cast<int>(c0);
}

int check_dense(const Tensor& array, const Shape& shape) {
  if (array.rank() > std::ssize(shape)) return declared_c0(array, shape);
  const int c0 = kFractalGroupBits / info(array.dtype()).bits;
  const Tensor padded = array.view(padded_fractal_shape(shape, c0));
  if (array.size() != padded.size()) {
    reject("Fractal: {} of shape {} is padded to {}, so the array must hold {} elements, got {}",
           name(array.dtype()), shape, padded.shape(), padded.size(), array.size());
  }
  return c0;
}

int check_scaled(const ScaledTensor& q, const Shape& shape) {
  const int bits = info(q.format().element).bits;
  if (kFractalGroupBits % bits != 0) {
    reject<TypeError>("Fractal: {} has {}-bit elements, which do not fill 32 bytes: use a 4- or 8-bit format",
                      q.format().name, bits);
  }
  const int c0 = kFractalGroupBits / bits;
  if (const Shape padded = padded_fractal_shape(shape, c0); q.shape() != padded) {
    reject("Fractal: for {} of shape {}, the ScaledTensor must have the padded shape {}, got {}",
           q.format().name, shape, padded, q.shape());
  }
  return c0;
}

int check(const Operand& array, const Shape& shape) {
  if (shape.size() < 2) reject("Fractal: shape must have rows and columns, got {}", shape);
  check_shape(shape);
  const auto* scaled = std::get_if<ScaledTensor>(&array);
  const Tensor& memory = scaled != nullptr ? scaled->data() : std::get<Tensor>(array);
  if (!memory.is_contiguous()) {
    reject("Fractal: the array must be contiguous, got shape {} with strides {}", memory.shape(),
           memory.strides());
  }
  return scaled != nullptr ? check_scaled(*scaled, shape) : check_dense(memory, shape);
}

}  // namespace

Shape padded_fractal_shape(Shape shape, int c0) {
  std::int64_t& rows = shape[shape.size() - 2];
  rows = round_up(rows, kFractalRows);
  shape.back() = round_up(shape.back(), c0);
  return shape;
}

Fractal::Fractal(Operand array, Shape shape)
    : array_(std::move(array)), shape_(std::move(shape)), c0_(check(array_, shape_)) {}

}  // namespace microtile
