#include "targets/cpu/frame.hpp"

#include <algorithm>

namespace microtile::cpu {

View tile_view(const ir::Buffer& tile, std::uint8_t* data) {
  View view{data, tile->type.bits(), {1, 1, 1, 1}};
  const std::vector<int> shape = ir::tile_shape(tile);
  std::copy_backward(shape.begin(), shape.end(), view.shape.end());
  view.strides[kColumnAxis] = 1;
  view.strides[kRowAxis] = packed_bytes(view.shape[kColumnAxis], view.bits) / view.unit_bytes();
  for (int axis = kRowAxis; axis > 0; --axis) view.strides[axis - 1] = view.strides[axis] * view.shape[axis];
  return view;
}

Register FrameLayout::scalar(DType dtype) {
  return {std::exchange(memory_bytes_, memory_bytes_ + std::int64_t{sizeof(std::int64_t)}), dtype};
}

Register FrameLayout::lanes(DType dtype, std::int64_t count) {
  const std::int64_t offset = round_up(memory_bytes_, kCacheLine);
  memory_bytes_ = offset + round_up(count * ceildiv(info(dtype).bits, 8), kCacheLine);
  return {offset, dtype};
}

Register FrameLayout::constant(DType dtype, std::int64_t bits) {
  return constants_.emplace_back(scalar(dtype), bits).first;
}

Register FrameLayout::variable(const ir::Expr& variable) {
  const auto [entry, is_new] = variables_.try_emplace(variable.get());
  if (!is_new) return entry->second;
  known_variables_.push_back(variable);
  return entry->second = scalar(variable.dtype());
}

int FrameLayout::view(const ir::Buffer& buffer) {
  const auto [entry, is_new] = view_indices_.try_emplace(buffer.get(), static_cast<int>(views_.size()));
  if (!is_new) return entry->second;
  known_buffers_.push_back(buffer);
  if (buffer->space == ir::Space::global) {
    View& view = views_.emplace_back(View{nullptr, buffer->type.bits(), {1, 1, 1, 1}});
    for (std::size_t axis = 0; axis < buffer->tiling.size(); ++axis) {
      if (!buffer->tiling[axis].empty())
        view.tiling[ir::kMaxRank - buffer.rank() + axis] = &buffer->tiling[axis];
    }
  } else {
    const View& view = views_.emplace_back(tile_view(buffer, nullptr));
    tiles_.emplace_back(entry->second, lanes(buffer->type.dtype(), view.shape[0] * view.strides[0]));
  }
  return entry->second;
}

Register FrameLayout::storage(const ir::Buffer& tile) {
  const int index = view(tile);
  return std::find_if(tiles_.begin(), tiles_.end(), [&](const auto& entry) { return entry.first == index; })
      ->second;
}

Frame FrameLayout::instantiate(std::uint8_t* memory) const {
  Frame frame{memory, memory + round_up(memory_bytes_, kCacheLine), views_};
  for (const auto& [place, bits] : constants_) frame.set(place, bits);
  for (const auto& [index, place] : tiles_) frame.views[index].data = frame.at(place);
  return frame;
}

}  // namespace microtile::cpu
