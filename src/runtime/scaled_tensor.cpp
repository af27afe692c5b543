#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include "format/scale_layout.hpp"
#include "microtile/tensor.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace {

// AITER pads a matrix of amd_32x8 scales to this many rows.
constexpr std::int64_t kAiterRows = 256;

/// Formats are compared by address, and a caller may well hold a copy.
const Format& table_row(const Format& format) {
  const std::less<> before;
  const bool in_table = !before(&format, &formats().front()) && !before(&formats().back(), &format);
  return in_table ? format : parse_format(format.name);
}

/// Whether `actual` is `shape` with another extent along one axis.
bool matches(const Shape& actual, const Shape& shape, int axis, std::int64_t extent) {
  if (actual.size() != shape.size()) return false;
  for (int i = 0; i < static_cast<int>(shape.size()); ++i) {
    if (actual[i] != (i == axis ? extent : shape[i])) return false;
  }
  return true;
}

/// The axis of the last two that blocks do not run along. A vector is one row.
std::int64_t num_rows(const Shape& shape, int block_axis) {
  const int rank = static_cast<int>(shape.size());
  return rank < 2 ? 1 : shape[block_axis == rank - 1 ? rank - 2 : rank - 1];
}

void check_bytes(std::string_view argument, const Tensor& part) {
  if (part.dtype() != DType::uint8) {
    reject<TypeError>("{} must be uint8, got {}", argument, name(part.dtype()));
  }
}

Tensor flatten_scales(const Tensor& scales, const Format& format, const Shape& shape, int block_axis,
                      ScaleLayout layout) {
  Shape flat = scales_shape(format, shape, block_axis, layout);
  const auto aiter_bytes = [&] {
    const std::int64_t rows = round_up(num_rows(shape, block_axis), kAiterRows);
    return place_scales(layout, rows, ceildiv(shape[block_axis], format.block)).bytes;
  };
  if (scales.size() != flat[0] &&
      !(layout == ScaleLayout::amd_32x8 && shape.size() == 2 && scales.size() == aiter_bytes())) {
    reject("scales must hold {} bytes for {} of shape {} in layout {}, got {}", flat[0], format.name, shape,
           name(layout), scales.size());
  }
  if (!scales.is_contiguous()) {
    reject("scales in layout {} must be contiguous, got shape {} with strides {}", name(layout),
           scales.shape(), scales.strides());
  }
  return scales.view(std::move(flat));
}

/// Drops leading axes, which have length one.
Tensor last_axes(const Tensor& tensor, int rank) {
  if (tensor.rank() <= rank) return tensor;
  return tensor.view({tensor.shape().end() - rank, tensor.shape().end()},
                     {tensor.strides().end() - rank, tensor.strides().end()});
}

/// A flat layout has no strides, so a view of it must be one run of whole tiles.
Tensor slice_flat_scales(const ScaledTensor& q, int axis, std::int64_t start, std::int64_t length,
                         std::int64_t step) {
  if (length == 0 || q.data().size() == 0) return q.scales().view({0});
  const ScalePlacement placement = place_scales(q.scale_layout(), 1, 1);
  const int from_end = q.rank() - axis;
  const std::int64_t per_tile = from_end == 1   ? period(placement.column_tiling) * q.format().block
                                : from_end == 2 ? period(placement.row_tiling)
                                                : 1;
  if (start % per_tile == 0 && (step == 1 || length == 1)) {
    const Tensor tiles = scale_tiles(q);
    const Tensor kept = tiles.slice(-1 - from_end, start / per_tile, ceildiv(start + length, per_tile));
    if (kept.is_contiguous()) return kept.view({kept.size()});
  }
  reject(
      "this view would scatter the tiles of scale layout {}: convert with "
      "with_scale_layout(\"row_major\") first",
      name(q.scale_layout()));
}

}  // namespace

int resolve_block_axis(const Format& format, const Shape& shape, int axis) {
  if (shape.empty()) reject("a scaled tensor needs an axis for its blocks, got shape []");
  const int block_axis = resolve_axis(axis, shape);
  const int from_end = static_cast<int>(shape.size()) - block_axis;
  if (from_end > 2) reject("axis must be one of the last two of shape {}, got {}", shape, axis);
  if (from_end == 2 && info(format.element).bits < 8) {
    reject(
        "{} packs its elements along the last axis, so blocks cannot run along axis {}: only 8-bit "
        "formats allow that",
        format.name, block_axis);
  }
  return block_axis;
}

std::int64_t packed_bytes(const Format& format, std::int64_t elements) {
  const int bits = info(format.element).bits;
  return elements / 8 * bits + ceildiv(elements % 8 * bits, 8);
}

Shape data_shape(const Format& format, const Shape& shape, int block_axis) {
  Shape packed = shape;
  packed[block_axis] = packed_bytes(format, shape[block_axis]);
  return packed;
}

Shape scales_shape(const Format& format, const Shape& shape, int block_axis, ScaleLayout layout) {
  Shape blocks = shape;
  blocks[block_axis] = ceildiv(shape[block_axis], format.block);
  if (layout == ScaleLayout::row_major) return blocks;
  std::int64_t bytes = place_scales(layout, num_rows(shape, block_axis), blocks[block_axis]).bytes;
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) bytes *= shape[axis];
  return {bytes};
}

Tensor scale_tiles(const ScaledTensor& q) {
  const std::int64_t rows = num_rows(q.shape(), q.rank() - 1);
  const std::int64_t columns = ceildiv(q.shape().back(), q.format().block);
  const ScalePlacement placement = place_scales(q.scale_layout(), rows, columns);
  Shape shape(q.shape().begin(), q.shape().end() - std::min(q.rank(), 2));
  shape.insert(shape.end(), {ceildiv(rows, period(placement.row_tiling)),
                             ceildiv(columns, period(placement.column_tiling)), placement.column_stride});
  return q.scales().view(std::move(shape));
}

void check_global_scale(const Tensor& factor, const Format& format, const Shape& shape, int block_axis,
                        Device device) {
  if (!format.two_level) reject("global_scale was given, but {} has no tensor factor", format.name);
  if (factor.dtype() != DType::float32) {
    reject<TypeError>("global_scale must be float32, got {}", name(factor.dtype()));
  }
  if (factor.device() != device) {
    reject("global_scale is on {} but the elements are on {}: they must share a device",
           to_string(factor.device()), to_string(device));
  }
  if (factor.size() == 1) return;
  Shape rows = shape;
  rows.erase(rows.begin() + block_axis);
  auto row = rows.rbegin();
  for (auto extent = factor.shape().rbegin(); extent != factor.shape().rend(); ++extent) {
    const std::int64_t wanted = row == rows.rend() ? 1 : *row++;
    if (*extent != 1 && *extent != wanted) {
      reject("global_scale of shape {} must broadcast against {}, the shape without its block axis",
             factor.shape(), rows);
    }
  }
}

ScaledTensor::ScaledTensor(Tensor data, Tensor scales, const Format& format, Shape shape,
                           ScaledTensorOptions options)
    : data_(std::move(data)),
      scales_(std::move(scales)),
      format_(&table_row(format)),
      shape_(std::move(shape)),
      options_(std::move(options)) {
  check_bytes("data", data_);
  check_bytes("scales", scales_);
  if (scales_.device() != device()) {
    reject("scales are on {} but data is on {}: they must share a device", to_string(scales_.device()),
           to_string(device()));
  }
  if (std::any_of(shape_.begin(), shape_.end(), [](std::int64_t extent) { return extent < 0; })) {
    reject("shape {} has a negative size", shape_);
  }
  const int block_axis = resolve_block_axis(*format_, shape_, options_.axis);
  options_.axis = block_axis == rank() - 1 ? -1 : block_axis;

  if (!matches(data_.shape(), shape_, block_axis, packed_bytes(*format_, shape_[block_axis]))) {
    reject("data must have shape {} for {} of shape {}, got {}", data_shape(*format_, shape_, block_axis),
           format_->name, shape_, data_.shape());
  }
  if (scale_layout() != ScaleLayout::row_major) {
    scales_ = flatten_scales(scales_, *format_, shape_, block_axis, scale_layout());
  } else if (!matches(scales_.shape(), shape_, block_axis, ceildiv(shape_[block_axis], format_->block))) {
    reject("scales must have shape {} for {} of shape {} with blocks of {}, got {}",
           scales_shape(*format_, shape_, block_axis, scale_layout()), format_->name, shape_, format_->block,
           scales_.shape());
  }
  if (auto& factor = options_.global_scale) {
    check_global_scale(*factor, *format_, shape_, block_axis, device());
    if (factor->rank() >= rank()) factor = last_axes(*factor, rank() - 1);
  }
}

ScaledTensor ScaledTensor::T() const {
  if (rank() < 2) reject("T swaps the last two axes, but the tensor has shape {}", shape_);
  Shape shape = shape_;
  std::swap(shape[rank() - 2], shape.back());
  // A flat layout is defined with blocks along its columns, whichever way the elements lie.
  Tensor scales = scale_layout() == ScaleLayout::row_major ? scales_.T() : scales_;
  return {data_.T(),
          std::move(scales),
          *format_,
          std::move(shape),
          {global_scale(), scale_layout(), axis() == -1 ? -2 : -1}};
}

ScaledTensor ScaledTensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  axis = resolve_axis(axis, shape_);
  const int last = rank() - 1;
  if (options_.axis != -1) {
    const int swapped = axis == last ? last - 1 : axis == last - 1 ? last : axis;
    return T().slice(swapped, start, stop, step).T();
  }

  Shape shape = shape_;
  const std::int64_t length = shape[axis] = slice_length(shape_[axis], start, stop, step);
  const bool flat = scale_layout() != ScaleLayout::row_major;
  ScaledTensorOptions options = options_;
  if (axis != last) {
    if (auto& factor = options.global_scale) {
      const int factor_axis = axis - (last - factor->rank());
      if (factor_axis >= 0 && factor->shape()[factor_axis] != 1) {
        factor = factor->slice(factor_axis, start, stop, step);
      }
    }
    return {
        data_.slice(axis, start, stop, step),
        flat ? slice_flat_scales(*this, axis, start, length, step) : scales_.slice(axis, start, stop, step),
        *format_, std::move(shape), std::move(options)};
  }

  const int block = format_->block;
  const std::int64_t first = length > 0 ? start : 0;
  const std::int64_t end = first + length;
  if ((step != 1 && length > 1) || first % block != 0 || (end % block != 0 && end != shape_[last])) {
    reject(
        "slice {}:{}:{} cuts inside a block: {} has blocks of {}, so the step must be 1 and each bound a "
        "multiple of {} or the end, {}",
        start, stop, step, format_->name, block, block, shape_[last]);
  }
  return {data_.slice(last, packed_bytes(*format_, first), packed_bytes(*format_, end)),
          flat ? slice_flat_scales(*this, last, first, length, 1)
               : scales_.slice(last, first / block, ceildiv(end, block)),
          *format_, std::move(shape), std::move(options)};
}

ScaledTensor ScaledTensor::operator[](std::int64_t index) const {
  if (rank() == 1 || axis() == 0) {
    reject("index {} cuts inside a block: the first axis of shape {} holds {} blocks of {}", index, shape_,
           format_->name, format_->block);
  }
  if (index < -shape_[0] || index >= shape_[0]) {
    reject("index {} is out of range for the first axis of shape {}", index, shape_);
  }
  if (index < 0) index += shape_[0];
  const ScaledTensor one = slice(0, index, index + 1);
  const bool flat = scale_layout() != ScaleLayout::row_major;
  return {last_axes(one.data_, rank() - 1),
          flat ? one.scales_ : last_axes(one.scales_, rank() - 1),
          *format_,
          {shape_.begin() + 1, shape_.end()},
          {one.global_scale(), scale_layout(), axis() == -1 ? -1 : -2}};
}

}  // namespace microtile
