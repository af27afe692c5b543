// Seeded operands, and an oracle that shares no code with the library: it decodes from the formats'
// definitions and multiplies in float64.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "microtile/microtile.hpp"

namespace microtile::operands {

using Values = std::vector<double>;
using Bytes = std::vector<std::uint8_t>;

/// Multiples of 1/8 in [-4, 4], which every float type holds and float32 sums exactly.
Tensor random_dense(const Shape& shape, int seed, DType dtype = DType::float32);
/// Finite codes under scales of 1/2, 1 and 2.
ScaledTensor random_scaled(const Shape& shape, std::string_view format, int seed);
/// A dense type's name or a format's.
Operand random_operand(const Shape& shape, std::string_view type, int seed);

/// float32; one value fills the whole shape.
Tensor floats(const Shape& shape, const std::vector<float>& values);
Tensor zero_bytes(const Shape& shape);
ScaledTensor with_factor(const ScaledTensor& q, const Tensor& factor);
/// The same view, claiming to be on a GPU. Only for calls that must refuse it.
Tensor as_if_on_gpu(const Tensor& tensor);

// Elements in row-major order, whatever the strides.
Bytes bytes_of(const Tensor& tensor);
Values values_of(const Operand& operand);

/// Where a flat layout puts scale (row, column) of a matrix with `columns` scales in a row.
std::int64_t scale_offset(ScaleLayout layout, std::int64_t row, std::int64_t column, std::int64_t columns);
std::int64_t scale_matrix_bytes(ScaleLayout layout, std::int64_t rows, std::int64_t columns);

/// `a` times the transpose of `b`, broadcast as in matmul.
Values product(const Operand& a, const Operand& b);
/// The largest relative L2 error of any row.
double worst_row_error(const Values& actual, const Values& expected, std::int64_t columns);

inline const std::vector<ScaleLayout> kFlatLayouts = {ScaleLayout::nvidia_128x4, ScaleLayout::amd_32x8,
                                                      ScaleLayout::ascend_zz};

/// The message of the `Error` that `call` throws.
template <class Error = ValueError, class Call>
std::string message_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace microtile::operands

#define EXPECT_REFUSED(Error, expression, text)                                      \
  EXPECT_THAT(::microtile::operands::message_of<Error>([&] { (void)(expression); }), \
              ::testing::HasSubstr(text))
