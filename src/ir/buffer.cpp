#include "ir/buffer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "microtile/error.hpp"

namespace microtile::ir {
namespace {

Buffer make(BufferNode node) { return Buffer(std::make_shared<const BufferNode>(std::move(node))); }

}  // namespace

Buffer make_tile(std::string name, Type type, Space space, const std::vector<int>& shape) {
  BufferNode node{
      .name = std::move(name), .type = type, .space = space, .shape = {shape.begin(), shape.end()}};
  if (type.is_scaled()) {
    std::vector<int> blocks = shape;
    blocks.back() /= type.format().block;
    node.data = make_tile(node.name + "_data", type.dtype(), space, shape);
    node.scales = make_tile(node.name + "_scales", type.format().scale, space, blocks);
  }
  return make(std::move(node));
}

Buffer make_array(std::string name, const ArraySignature& signature) {
  BufferNode node{
      .name = std::move(name), .type = signature.dtype, .space = Space::global, .signature = signature};
  for (int axis = 0; axis < signature.rank; ++axis) {
    node.shape.push_back(
        variable(fmt::format("{}_size{}", node.name, axis), signature.huge ? DType::int64 : DType::int32));
    node.strides.push_back(axis == signature.unit_axis
                               ? Expr(1)
                               : variable(fmt::format("{}_stride{}", node.name, axis), DType::int64));
  }
  node.tiling.resize(signature.rank);
  if (signature.layout != ScaleLayout::row_major) {
    ScalePlacement placement = place_scales(signature.layout, 0, 0);
    node.tiling[signature.rank - 2] = std::move(placement.row_tiling);
    node.tiling[signature.rank - 1] = std::move(placement.column_tiling);
  }
  if (signature.fractal_units != 0) node.tiling.back() = {{signature.fractal_units, 1}};
  return make(std::move(node));
}

Buffer make_scaled_array(std::string name, const Format& format, Buffer data, Buffer scales, Buffer factor) {
  std::vector<Expr> shape = data->shape;
  return make({std::move(name), format, Space::global, std::move(shape), std::move(data), std::move(scales),
               std::move(factor)});
}

std::vector<int> tile_shape(const Buffer& tile) {
  std::vector<int> shape;
  shape.reserve(tile->shape.size());
  for (const Expr& extent : tile->shape) shape.push_back(static_cast<int>(extent->integer));
  return shape;
}

std::vector<Buffer> parts(const Buffer& buffer) {
  if (buffer->type.is_scaled()) return {buffer->data, buffer->scales};
  return {buffer};
}

Region data_region(const Region& scaled) { return {scaled.buffer->data, scaled.origin, scaled.shape}; }

Region scales_region(const Region& scaled) {
  const int block = scaled.buffer->type.format().block;
  Region region(scaled.buffer->scales, scaled.origin, scaled.shape);
  region.origin.back() = region.origin.back() / block;
  region.shape.back() /= block;
  return region;
}

std::vector<Expr> indices_at(const Region& region, const std::vector<Expr>& offsets) {
  std::vector<Expr> indices = region.origin;
  const std::size_t first = indices.size() - offsets.size();
  for (std::size_t axis = 0; axis < offsets.size(); ++axis) {
    indices[first + axis] = indices[first + axis] + offsets[axis];
  }
  return indices;
}

bool is_whole_tile(const Region& region) {
  return region.buffer->space != Space::global && region.shape == tile_shape(region.buffer) &&
         std::all_of(region.origin.begin(), region.origin.end(),
                     [](const Expr& at) { return is_constant(at, 0); });
}

}  // namespace microtile::ir

namespace microtile::language {
namespace {

const ir::BufferNode& present(const Buffer& buffer) {
  if (!buffer)
    throw CompileError("the program uses an argument that was left out: test it with `if (buffer)`");
  return *buffer.get();
}

const ir::BufferNode& scaled(const Buffer& buffer) {
  if (!present(buffer).type.is_scaled()) {
    throw CompileError(fmt::format("{} is {} and has no data and scales", buffer->name, buffer->type.name()));
  }
  return *buffer.get();
}

std::vector<Expr> checked_indices(const Buffer& buffer, std::vector<Expr> indices) {
  if (indices.size() != present(buffer).shape.size()) {
    throw CompileError(
        fmt::format("{} takes {} indices, got {}", buffer->name, buffer.rank(), indices.size()));
  }
  for (Expr& index : indices) {
    if (is_real(index.dtype())) {
      throw CompileError(
          fmt::format("an index of {} is {}, not an integer", buffer->name, name(index.dtype())));
    }
    if (index.dtype() != DType::int64) index = cast(DType::int32, index);
  }
  return indices;
}

}  // namespace

Type Buffer::dtype() const { return present(*this).type; }
int Buffer::rank() const { return static_cast<int>(present(*this).shape.size()); }
Buffer Buffer::data() const { return scaled(*this).data; }
Buffer Buffer::scales() const { return scaled(*this).scales; }

Expr Buffer::shape(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw CompileError(fmt::format("{} has {} axes, so none is numbered {}", node_->name, rank(), axis));
  }
  return node_->shape[axis < 0 ? axis + rank() : axis];
}

Expr Buffer::global_scale(std::vector<Expr> row) const {
  if (!present(*this).factor) return 1.0F;
  return ir::load(node_->factor, checked_indices(node_->factor, std::move(row)));
}

Region Buffer::at(std::vector<Expr> origin) const { return slice(std::move(origin), {}); }

Region Buffer::slice(std::vector<Expr> origin, std::vector<int> shape) const {
  return {*this, checked_indices(*this, std::move(origin)), std::move(shape)};
}

Region::Region(const Buffer& tile) : buffer(tile), origin(tile.rank(), 0) {
  if (tile->space != ir::Space::global) shape = ir::tile_shape(tile);
}

Element::Element(const Buffer& buffer, std::vector<Expr> indices)
    : Expr(ir::load(buffer, checked_indices(buffer, std::move(indices)))) {
  if (buffer->type.is_scaled()) {
    throw CompileError(fmt::format("{} is {}: index its data() and scales(), or dequantize it", buffer->name,
                                   buffer->type.name()));
  }
}

}  // namespace microtile::language
