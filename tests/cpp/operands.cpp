#include "operands.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

namespace microtile::operands {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

double decode_float(unsigned code, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = static_cast<int>(code >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const double fraction = std::ldexp(code & ((1U << mantissa_bits) - 1), -mantissa_bits);
  const double magnitude = std::ldexp((exponent > 0 ? 1 : 0) + fraction, std::max(exponent, 1) - bias);
  return (code >> (exponent_bits + mantissa_bits) & 1) != 0 ? -magnitude : magnitude;
}

/// An infinity of a narrow type reads as NaN.
double decode(DType dtype, unsigned code) {
  switch (dtype) {
    case DType::float32: return std::bit_cast<float>(code);
    case DType::bfloat16: return std::bit_cast<float>(code << 16);
    case DType::float16: return (code & 0x7C00) == 0x7C00 ? kNaN : decode_float(code, 5, 10);
    case DType::e5m2: return (code & 0x7C) == 0x7C ? kNaN : decode_float(code, 5, 2);
    case DType::e4m3: return (code & 0x7F) == 0x7F ? kNaN : decode_float(code, 4, 3);
    case DType::e3m2: return decode_float(code, 3, 2);
    case DType::e2m3: return decode_float(code, 2, 3);
    case DType::e2m1: return decode_float(code, 2, 1);
    case DType::fixed8: return static_cast<std::int8_t>(code) / 64.0;
    case DType::e8m0: return code == 255 ? kNaN : std::ldexp(1.0, static_cast<int>(code) - 127);
    default: return code;
  }
}

/// For zero and for normal numbers that `dtype` holds exactly.
std::uint32_t encode(DType dtype, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (dtype == DType::float32 || value == 0) return bits;
  if (dtype == DType::bfloat16) return bits >> 16;
  return (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - (112 << 23)) >> 13;
}

std::int64_t count(const Shape& shape) {
  std::int64_t size = 1;
  for (const std::int64_t extent : shape) size *= extent;
  return size;
}

Shape unravel(std::int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

/// `index` may have more axes than the tensor, which is then broadcast.
unsigned code_at(const Tensor& tensor, const Shape& index) {
  const int width = info(tensor.dtype()).bits / 8;
  std::int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1)
      offset += index[index.size() - tensor.rank() + axis] * tensor.strides()[axis];
  }
  unsigned code = 0;
  std::memcpy(&code, static_cast<const std::byte*>(tensor.data()) + offset * width, width);
  return code;
}

unsigned scale_at(const ScaledTensor& q, Shape index, int block_axis) {
  index[block_axis] /= q.format().block;
  if (q.scale_layout() == ScaleLayout::row_major) return code_at(q.scales(), index);
  const int row_axis = block_axis == q.rank() - 1 ? q.rank() - 2 : q.rank() - 1;
  const std::int64_t columns = ceildiv(q.shape()[block_axis], q.format().block);
  std::int64_t matrix = 0;
  for (int axis = 0; axis + 2 < q.rank(); ++axis) matrix = matrix * q.shape()[axis] + index[axis];
  const std::int64_t bytes =
      scale_matrix_bytes(q.scale_layout(), row_axis < 0 ? 1 : q.shape()[row_axis], columns);
  const std::int64_t row = row_axis < 0 ? 0 : index[row_axis];
  return code_at(q.scales(),
                 {matrix * bytes + scale_offset(q.scale_layout(), row, index[block_axis], columns)});
}

double value_at(const ScaledTensor& q, Shape index) {
  const int block_axis = q.axis() < 0 ? q.rank() - 1 : q.axis();
  auto scale = static_cast<float>(decode(q.format().scale, scale_at(q, index, block_axis)));
  const int bits = info(q.format().element).bits;
  const std::int64_t first_bit = index[block_axis] * bits;
  unsigned code = 0;
  for (int bit = 0; bit < bits; ++bit) {
    index[block_axis] = (first_bit + bit) / 8;
    code |= (code_at(q.data(), index) >> (first_bit + bit) % 8 & 1) << bit;
  }
  index.erase(index.begin() + block_axis);
  if (q.global_scale()) scale *= std::bit_cast<float>(code_at(*q.global_scale(), index));
  return decode(q.format().element, code) * scale;
}

}  // namespace

Tensor random_dense(const Shape& shape, int seed, DType dtype) {
  std::mt19937 random(seed);
  Tensor tensor = Tensor::empty(shape, dtype);
  const int width = info(dtype).bits / 8;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const std::uint32_t code = encode(dtype, static_cast<float>(random() % 65) / 8 - 4);
    std::memcpy(static_cast<std::byte*>(tensor.data()) + i * width, &code, width);
  }
  return tensor;
}

ScaledTensor random_scaled(const Shape& shape, std::string_view format_name, int seed) {
  std::mt19937 random(seed);
  const Format& format = parse_format(format_name);
  const int bits = info(format.element).bits;
  Shape part = shape;
  part.back() = ceildiv(shape.back() * bits, 8);
  const Tensor data = zero_bytes(part);
  std::generate_n(static_cast<std::uint8_t*>(data.data()), data.size(), [&] {
    const auto byte = static_cast<std::uint8_t>(random());
    return bits == 8 && std::isnan(decode(format.element, byte)) ? std::uint8_t{0} : byte;
  });
  part.back() = ceildiv(shape.back(), format.block);
  const Tensor scales = zero_bytes(part);
  std::generate_n(static_cast<std::uint8_t*>(scales.data()), scales.size(),
                  [&] { return format.scale == DType::e8m0 ? 126 + random() % 3 : 0x30 + random() % 3 * 8; });
  return {data, scales, format, shape};
}

Operand random_operand(const Shape& shape, std::string_view type, int seed) {
  if (parse_type(type).is_scaled()) return random_scaled(shape, type, seed);
  return random_dense(shape, seed, parse_dtype(type));
}

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  Tensor tensor = Tensor::empty(shape, DType::float32);
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    static_cast<float*>(tensor.data())[i] = values.at(values.size() == 1 ? 0 : i);
  }
  return tensor;
}

Tensor zero_bytes(const Shape& shape) {
  Tensor tensor = Tensor::empty(shape, DType::uint8);
  std::fill_n(static_cast<std::uint8_t*>(tensor.data()), tensor.size(), 0);
  return tensor;
}

ScaledTensor with_factor(const ScaledTensor& q, const Tensor& factor) {
  return {q.data(), q.scales(), q.format(), q.shape(), {factor, q.scale_layout(), q.axis()}};
}

Tensor as_if_on_gpu(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(), tensor.strides(), Device::cuda(), tensor.owner()};
}

Bytes bytes_of(const Tensor& tensor) {
  Bytes bytes(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) bytes[i] = code_at(tensor, unravel(i, tensor.shape()));
  return bytes;
}

Values values_of(const Operand& operand) {
  const auto* dense = std::get_if<Tensor>(&operand);
  Values values(count(shape_of(operand)));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Shape index = unravel(static_cast<std::int64_t>(i), shape_of(operand));
    values[i] = dense != nullptr ? decode(dense->dtype(), code_at(*dense, index))
                                 : value_at(std::get<ScaledTensor>(operand), index);
  }
  return values;
}

std::int64_t scale_offset(ScaleLayout layout, std::int64_t row, std::int64_t column, std::int64_t columns) {
  if (layout == ScaleLayout::nvidia_128x4) {
    return (row / 128 * ceildiv(columns, 4) + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 +
           column % 4;
  }
  if (layout == ScaleLayout::amd_32x8) {
    return (row / 32 * ceildiv(columns, 8) + column / 8) * 256 + column % 4 * 64 + row % 16 * 4 +
           column % 8 / 4 * 2 + row % 32 / 16;
  }
  return row / 16 * 16 * round_up(columns, 2) + column / 2 * 32 + row % 16 * 2 + column % 2;
}

std::int64_t scale_matrix_bytes(ScaleLayout layout, std::int64_t rows, std::int64_t columns) {
  if (layout == ScaleLayout::nvidia_128x4) return round_up(rows, 128) * round_up(columns, 4);
  if (layout == ScaleLayout::amd_32x8) return round_up(rows, 32) * round_up(columns, 8);
  return round_up(rows, 16) * round_up(columns, 2);
}

Values product(const Operand& a, const Operand& b) {
  Shape a_shape = shape_of(a);
  Shape b_shape = shape_of(b);
  while (a_shape.size() < 3) a_shape.insert(a_shape.begin(), 1);
  if (b_shape.size() < 3) b_shape.insert(b_shape.begin(), 1);
  const std::int64_t a_batch = a_shape.end()[-3], m = a_shape.end()[-2];
  const std::int64_t b_batch = b_shape[0], n = b_shape[1], k = b_shape[2];
  const Shape shape{count({a_shape.begin(), a_shape.end() - 3}), std::max(a_batch, b_batch), m, n};
  const Values left = values_of(a);
  const Values right = values_of(b);
  Values result(count(shape));
  for (std::size_t i = 0; i < result.size(); ++i) {
    const Shape at = unravel(static_cast<std::int64_t>(i), shape);
    const std::int64_t row = (at[0] * a_batch + at[1] % a_batch) * m + at[2];
    const std::int64_t column = at[1] % b_batch * n + at[3];
    for (std::int64_t j = 0; j < k; ++j) result[i] += left[row * k + j] * right[column * k + j];
  }
  return result;
}

double worst_row_error(const Values& actual, const Values& expected, std::int64_t columns) {
  if (actual.size() != expected.size()) return kNaN;
  double worst = 0;
  for (std::size_t start = 0; start < expected.size(); start += columns) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = start; i < start + columns; ++i) {
      error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    if (std::isnan(error)) return kNaN;
    if (error > 0) worst = std::max(worst, std::sqrt(error / norm));
  }
  return worst;
}

}  // namespace microtile::operands
