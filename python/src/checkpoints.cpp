// The passes over a checkpoint's bytes that no operation makes. All take contiguous host memory, at any
// alignment.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "format/encoding.hpp"

namespace microtile::python {
namespace {

void require(bool holds) {
  if (!holds) throw ValueError("a checkpoint's arrays must be contiguous, on the CPU and of matching sizes");
}

void require_plain(std::initializer_list<Tensor> tensors) {
  for (const Tensor& tensor : tensors) require(tensor.is_contiguous() && tensor.device() == Device::cpu());
}

template <class Word>
Word load(const void* words, std::int64_t index) {
  Word word;
  std::memcpy(&word, static_cast<const std::byte*>(words) + index * sizeof(Word), sizeof(Word));
  return word;
}

template <class Word>
Word largest_masked(const Tensor& x, Word mask) {
  Word largest = 0;
  for (std::int64_t i = 0, size = x.size(); i < size; ++i) {
    largest = std::max(largest, static_cast<Word>(load<Word>(x.data(), i) & mask));
  }
  return largest;
}

/// Magnitudes order as their bits do, with NaN above them all.
float largest_magnitude(const Tensor& x) {
  require_plain({x});
  if (x.dtype() == DType::uint8) return largest_masked<std::uint8_t>(x, 0xFF);
  require(info(x.dtype()).encoding == Encoding::floating);
  switch (info(x.dtype()).bits) {
    case 32: return float_from_bits(largest_masked<std::int32_t>(x, 0x7FFFFFFF));
    case 16: return decode(x.dtype(), largest_masked<std::int16_t>(x, 0x7FFF));
    default: return decode(x.dtype(), largest_masked<std::uint8_t>(x, 0x7F));
  }
}

std::vector<float> decode_halves(DType dtype) {
  std::vector<float> values(1 << 16);
  for (std::uint32_t code = 0; code < values.size(); ++code) values[code] = decode(dtype, code);
  return values;
}

std::pair<double, double> sum_squares(const Tensor& exact, const Tensor& rounded) {
  require_plain({exact, rounded});
  require(rounded.dtype() == DType::float32 && rounded.size() == exact.size());
  const auto sum = [&](const auto& value_at) {
    double errors = 0;
    double values = 0;
    for (std::int64_t i = 0, size = exact.size(); i < size; ++i) {
      const double value = value_at(i);
      const double error = value - load<float>(rounded.data(), i);
      errors += error * error;
      values += value * value;
    }
    return std::pair(errors, values);
  };
  if (exact.dtype() == DType::float32)
    return sum([&](std::int64_t i) { return load<float>(exact.data(), i); });

  require(exact.dtype() == DType::float16 || exact.dtype() == DType::bfloat16);
  static const std::vector<float> float16s = decode_halves(DType::float16);
  static const std::vector<float> bfloat16s = decode_halves(DType::bfloat16);
  const float* values = (exact.dtype() == DType::float16 ? float16s : bfloat16s).data();
  return sum([&](std::int64_t i) { return values[load<std::uint16_t>(exact.data(), i)]; });
}

/// A ggml record holds its scales, then the codes under each. Byte j of a block of n has elements j and
/// j + n / 2.
void split_ggml_records(const Tensor& records, const Tensor& data, const Tensor& scales) {
  require_plain({records, data, scales});
  require(records.rank() == 2 && records.size() == data.size() + scales.size());
  if (scales.size() == 0) return;
  const std::int64_t num_records = records.shape()[0];
  const std::int64_t blocks_per_record = scales.size() / num_records;
  const std::int64_t block_bytes = data.size() / scales.size();

  const auto* in = static_cast<const std::uint8_t*>(records.data());
  auto* pairs = static_cast<std::uint8_t*>(data.data());
  auto* scale = static_cast<std::uint8_t*>(scales.data());
  for (std::int64_t record = 0; record < num_records; ++record) {
    scale = std::copy_n(in, blocks_per_record, scale);
    in += blocks_per_record;
    for (std::int64_t block = 0; block < blocks_per_record; ++block) {
      for (std::int64_t j = 0; j < block_bytes / 2; ++j) {
        const std::uint8_t even = in[2 * j];
        const std::uint8_t odd = in[2 * j + 1];
        pairs[j] = (even & 0x0F) | (odd << 4);
        pairs[j + block_bytes / 2] = (even >> 4) | (odd & 0xF0);
      }
      in += block_bytes;
      pairs += block_bytes;
    }
  }
}

/// An FP8 matrix times one float32 scale for each tile of `tile_rows` by `tile_columns`.
void widen_tiles(const Tensor& codes, const Tensor& scales, std::int64_t tile_rows, std::int64_t tile_columns,
                 const Tensor& out) {
  require_plain({codes, scales, out});
  require(codes.rank() == 2 && info(codes.dtype()).bits == 8 && tile_rows > 0 && tile_columns > 0);
  const std::int64_t rows = codes.shape()[0];
  const std::int64_t columns = codes.shape()[1];
  const std::int64_t across = ceildiv(columns, tile_columns);
  require(scales.dtype() == DType::float32 && scales.size() == ceildiv(rows, tile_rows) * across);
  require(out.dtype() == DType::float32 && out.size() == codes.size());

  const ByteTable values = decode_all(codes.dtype());
  const auto* code = static_cast<const std::uint8_t*>(codes.data());
  auto* result = static_cast<float*>(out.data());
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t tile = 0; tile < across; ++tile) {
      const auto scale = load<float>(scales.data(), row / tile_rows * across + tile);
      const std::int64_t width = std::min(tile_columns, columns - tile * tile_columns);
      result = std::transform(code, code + width, result, [&](std::uint8_t c) { return values[c] * scale; });
      code += width;
    }
  }
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("largest_magnitude", largest_magnitude, unlocked);
  module.def("sum_squares", sum_squares, unlocked);
  module.def("split_ggml_records", split_ggml_records, unlocked);
  module.def("widen_tiles", widen_tiles, unlocked);
}

}  // namespace microtile::python
