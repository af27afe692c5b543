#include "ir/buffer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ir/diagnostic.hpp"

namespace microtile::ir {
namespace {

Buffer make(BufferNode node) { return Buffer(std::make_shared<const BufferNode>(std::move(node))); }

}  // namespace

Buffer make_tile(std::string name, Type type, Space space, const std::vector<int>& shape, TileLayout layout,
                 Location where) {
  BufferNode node{.name = std::move(name),
                  .type = type,
                  .space = space,
                  .shape = {shape.begin(), shape.end()},
                  .tile_layout = layout,
                  .where = where};
  if (type.is_scaled()) {
    std::vector<int> blocks = shape;
    blocks.back() = static_cast<int>(ceildiv(shape.back(), type.format().block));
    node.data = make_tile(node.name + "_data", type.dtype(), space, shape, layout, where);
    node.scales =
        make_tile(node.name + "_scales", type.format().scale, space, blocks, TileLayout::automatic, where);
  }
  return make(std::move(node));
}

Buffer make_array(std::string name, const ArraySignature& signature) {
  BufferNode node{
      .name = std::move(name), .type = signature.dtype, .space = Space::global, .signature = signature};
  for (int axis = 0; axis < signature.rank; ++axis) {
    node.shape.push_back(variable(fmt::format("{}_size{}", node.name, axis), {0, kAnyValue.high},
                                  signature.huge ? DType::int64 : DType::int32));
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
  if (signature.fractal_units != 0)
    node.tiling[signature.rank - (signature.fractal_turned ? 2 : 1)] = {{signature.fractal_units, 1}};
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

Buffer turned(const Buffer& buffer) {
  BufferNode view = *buffer.get();
  std::iter_swap(view.shape.end() - 2, view.shape.end() - 1);
  view.viewed = buffer;
  return make(std::move(view));
}

void turn_tile(const Buffer& tile) {
  std::vector<int> shape = tile_shape(tile);
  std::iter_swap(shape.end() - 2, shape.end() - 1);
  tile->viewed = make_tile(tile->name, tile->type, tile->space, shape, tile->tile_layout, tile->where);
  tile->may_turn = false;
}

Buffer stored(const Buffer& buffer) {
  buffer->may_turn = false;
  return buffer->viewed ? buffer->viewed : buffer;
}

Expr checked_index(const Buffer& buffer, const Expr& index) {
  if (is_real(index.dtype())) {
    refuse("an index of {} is {}, not an integer: divide with floor division, or cast it", buffer->name,
           name(index.dtype()));
  }
  return index.dtype() == DType::int64 ? index : cast(DType::int32, index);
}

std::vector<Expr> checked_indices(const Buffer& buffer, std::vector<Expr> indices) {
  if (std::ssize(indices) != buffer.rank())
    refuse("{} takes {} {}, got {}", buffer->name, buffer.rank(), buffer.rank() == 1 ? "index" : "indices",
           indices.size());
  for (Expr& index : indices) index = checked_index(buffer, index);
  return indices;
}

}  // namespace microtile::ir

namespace microtile::language {
namespace {

const ir::BufferNode& present(const Buffer& buffer) {
  if (!buffer) ir::refuse("the program uses an argument that was left out: test it with `if (buffer)`");
  return *buffer.get();
}

Buffer part(const Buffer& buffer, Buffer ir::BufferNode::*member) {
  if (!present(buffer).type.is_scaled()) {
    ir::refuse("{} is {} and has no data and scales: use it as it is", buffer->name, buffer->type.name());
  }
  const Buffer memory = ir::stored(buffer);
  return memory == buffer ? memory.get()->*member : ir::turned(memory.get()->*member);
}

}  // namespace

Type Buffer::dtype() const { return present(*this).type; }
int Buffer::rank() const { return static_cast<int>(present(*this).shape.size()); }
int Buffer::block_axis() const { return rank() - (data()->viewed ? 2 : 1); }
Buffer Buffer::data() const { return part(*this, &ir::BufferNode::data); }
Buffer Buffer::scales() const { return part(*this, &ir::BufferNode::scales); }

Buffer Buffer::with_block_axis(int axis) const {
  const int from_end = axis < 0 ? -axis : rank() - axis;
  if (!present(*this).may_turn)
    ir::refuse("only a scaled tile that is not yet in use can be given a block axis, and {} is none",
               node_->name);
  if (from_end != 1 && (from_end != 2 || rank() < 2 || dtype().bits() < 8)) {
    ir::refuse(
        "the blocks of {} ({}) run along its last axis, or for 8-bit formats the one before it, not along "
        "{}: use -1",
        node_->name, dtype().name(), axis);
  }
  if (from_end == 2) ir::turn_tile(*this);
  node_->may_turn = false;
  return *this;
}

Expr Buffer::shape(int axis) const {
  if (axis < -rank() || axis >= rank())
    ir::refuse("{} has {} axes, so none is numbered {}", node_->name, rank(), axis);
  return node_->shape[axis < 0 ? axis + rank() : axis];
}

Expr Buffer::global_scale(std::vector<Expr> row) const {
  if (std::ssize(row) != rank() - 1) {
    ir::refuse("the global_scale of {} takes {} indices, one for each axis but that of its blocks, got {}",
               node_->name, rank() - 1, row.size());
  }
  if (!node_->factor) return 1.0F;
  return ir::load(node_->factor, ir::checked_indices(node_->factor, std::move(row)));
}

Buffer Buffer::global_scale() const { return present(*this).factor; }

Region Buffer::at(std::vector<Expr> origin) const { return slice(std::move(origin), {}); }

Region Buffer::slice(std::vector<Expr> origin, std::vector<int> shape) const {
  return {*this, ir::checked_indices(*this, std::move(origin)), std::move(shape)};
}

Region Buffer::operator[](const std::vector<Subscript>& subscripts) const {
  return Region(*this)[subscripts];
}

}  // namespace microtile::language
