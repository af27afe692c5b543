#include "sim/core/memory.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace microtile::sim {
namespace {

constexpr int kCellBytes = Shadow::kCellBytes;
/// An array's made-up addresses have its number, from one, above this bit, and start in the middle.
constexpr int kArrayShift = 48;
constexpr std::uintptr_t kKeptAlignment = 256;

/// Calls `visit` with the number of each cell that some bytes touch, and their mask in it.
template <class Visit>
void for_each_cell(std::uint64_t start, int bytes, const Visit& visit) {
  for (std::uint64_t at = start, end = start + bytes; at < end;) {
    const unsigned first = at % kCellBytes;
    const unsigned count = std::min<std::uint64_t>(kCellBytes - first, end - at);
    visit(at / kCellBytes, static_cast<std::uint16_t>(((1U << count) - 1) << first));
    at += count;
  }
}

[[noreturn]] void refuse(const Access& access, std::string summary) {
  throw Fault{std::move(summary), {{access.actor.place, std::string(access.operation.phrase)}}};
}

[[noreturn]] void refuse_alignment(const Access& access, const std::string& element, int alignment) {
  refuse(access,
         fmt::format("misaligned access to {}: it must start on a multiple of {} bytes", element, alignment));
}

std::uint64_t made_up_address(std::size_t array, const void* data) {
  return (2 * std::uint64_t{array} + 3) << (kArrayShift - 1) |
         reinterpret_cast<std::uintptr_t>(data) % kKeptAlignment;
}

}  // namespace

TileMap::TileMap(std::string memory, int bytes, std::vector<Tile> tiles)
    : memory_(std::move(memory)), bytes_(bytes), tiles_(std::move(tiles)), used_(ceildiv(bytes, kCellBytes)) {
  std::sort(tiles_.begin(), tiles_.end(), [](const Tile& a, const Tile& b) { return a.offset < b.offset; });
  for (const Tile& tile : tiles_)
    for_each_cell(tile.offset, tile.bytes,
                  [&](std::uint64_t cell, std::uint16_t mask) { used_.at(cell) |= mask; });
}

const TileMap::Tile* TileMap::find(std::int64_t offset) const {
  const auto found = std::find_if(tiles_.begin(), tiles_.end(), [&](const Tile& tile) {
    return offset >= tile.offset && offset < tile.offset + tile.bytes;
  });
  return found == tiles_.end() ? nullptr : &*found;
}

std::string TileMap::describe(std::int64_t offset) const {
  if (const Tile* tile = find(offset)) return tile->element(static_cast<int>(offset - tile->offset));
  const auto before =
      std::find_if(tiles_.rbegin(), tiles_.rend(), [&](const Tile& tile) { return tile.offset < offset; });
  return fmt::format("byte {} of {}{}", offset, memory_,
                     before == tiles_.rend() ? "" : ", past the end of " + before->name);
}

LocalMemory::LocalMemory(const TileMap& map) : map_(&map), contents_(map.bytes()) { reset(); }

void LocalMemory::reset() {
  cells_.assign(ceildiv(map_->bytes(), kCellBytes), {});
  shadow_.clear();
}

std::uint8_t* LocalMemory::access(const Access& access, std::int64_t offset, int bytes, int alignment) {
  const auto refuse_range = [&](std::int64_t at) { refuse(access, "out of range: " + map_->describe(at)); };
  if (offset < 0 || offset + bytes > map_->bytes()) refuse_range(offset < 0 ? offset : offset + bytes - 1);
  if ((offset & (alignment - 1)) != 0) refuse_alignment(access, map_->describe(offset), alignment);
  for_each_cell(offset, bytes, [&](std::int64_t number, std::uint16_t mask) {
    const auto first_of = [&](unsigned some) { return number * kCellBytes + std::countr_zero(some); };
    Shadow::Cell& cell = cells_[number];
    if (const unsigned stray = mask & ~map_->used(number)) refuse_range(first_of(stray));
    if (const unsigned fresh = mask & ~cell.written; fresh != 0 && access.operation.effect != Effect::write) {
      refuse(access, fmt::format("uninitialised read of {}: no write is ordered before it",
                                 map_->describe(first_of(fresh))));
    }
    if (const auto conflict = shadow_.add(cell, mask, access))
      report_conflict(access, *conflict, map_->describe(number * kCellBytes + conflict->byte));
  });
  return &contents_[offset];
}

GlobalMemory::Array::Array(const ir::Buffer& buffer, const ir::ArrayRef& ref)
    : name(buffer->name),
      shape(ref.shape.begin(), ref.shape.begin() + buffer.rank()),
      bits(buffer->type.bits()),
      data(static_cast<std::uint8_t*>(ref.data)) {
  if (ir::contains(shape, 0)) return;
  const std::int64_t unit = ceildiv(bits, 8);
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    std::int64_t weight = 1;
    for (const MemoryDigit& digit : buffer->tiling[axis]) {
      digits.push_back({digit.extent, digit.stride * unit, axis, weight});
      weight *= digit.extent;
    }
    const bool is_packed = bits < 8 && axis + 1 == buffer.rank();
    const std::int64_t units = is_packed ? ceildiv(shape[axis] * bits, 8) : shape[axis];
    digits.push_back({ceildiv(units, weight), ref.strides[axis] * unit, axis, weight});
  }
  std::erase_if(digits, [](const Digit& digit) { return digit.extent == 1 || digit.stride == 0; });
  std::sort(digits.begin(), digits.end(),
            [](const Digit& a, const Digit& b) { return std::abs(a.stride) > std::abs(b.stride); });

  std::int64_t span = run = unit;
  bool overlaps_itself = false;
  for (std::size_t index = digits.size(); index-- > 0;) {
    const Digit& digit = digits[index];
    overlaps_itself |= std::abs(digit.stride) < span;
    if (num_outer == 0 && std::abs(digit.stride) > span) num_outer = index + 1;
    span += (digit.extent - 1) * std::abs(digit.stride);
    low += (digit.extent - 1) * std::min<std::int64_t>(digit.stride, 0);
    if (num_outer == 0) run = span;
  }
  high = low + span;
  // An offset may then stand for several elements, and only the span can be checked.
  if (overlaps_itself) num_outer = 0, run = span;
}

GlobalMemory::Array::Array(std::string name, std::span<std::uint8_t> bytes)
    : name(std::move(name)),
      shape{std::ssize(bytes)},
      bits(8),
      data(bytes.data()),
      high(std::ssize(bytes)),
      digits{{high, 1, 0, 1}},
      run(high),
      is_written(true),
      is_watched(true) {}

std::int64_t GlobalMemory::Array::split(std::int64_t offset,
                                        std::array<std::int64_t, ir::kMaxRank>* indices) const {
  for (const Digit& digit : std::span(digits).first(indices != nullptr ? digits.size() : num_outer)) {
    const std::int64_t steps = std::min(offset / std::abs(digit.stride), digit.extent - 1);
    offset -= steps * std::abs(digit.stride);
    if (indices != nullptr)
      (*indices)[digit.axis] += (digit.stride < 0 ? digit.extent - 1 - steps : steps) * digit.weight;
  }
  return offset;
}

std::string GlobalMemory::Array::element(std::int64_t offset) const {
  std::array<std::int64_t, ir::kMaxRank> indices{};
  split(offset - low, &indices);
  if (bits < 8) indices[shape.size() - 1] = indices[shape.size() - 1] * 8 / bits;
  return fmt::format("{}[{}]", name, fmt::join(std::span(indices).first(shape.size()), ", "));
}

GlobalMemory::GlobalMemory(const ir::Kernel& kernel, std::span<const ir::ArrayRef> arrays)
    : mapped_(arrays.begin(), arrays.end()) {
  const std::vector<ir::Buffer> written = ir::accesses(kernel.body).writes;
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    arrays_.emplace_back(kernel.arrays[index], arrays[index]).is_written =
        ir::contains(written, kernel.arrays[index]);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing follows this pointer.
    mapped_[index].data = reinterpret_cast<void*>(made_up_address(index, arrays[index].data));
  }
  for (Array& array : arrays_) {
    array.is_watched = std::any_of(arrays_.begin(), arrays_.end(), [&](const Array& other) {
      return other.is_written && array.data + array.low < other.data + other.high &&
             other.data + other.low < array.data + array.high;
    });
  }
}

std::uint64_t GlobalMemory::add(std::string name, std::span<std::uint8_t> bytes) {
  arrays_.emplace_back(std::move(name), bytes);
  return made_up_address(arrays_.size() - 1, bytes.data());
}

void GlobalMemory::forget_accesses() {
  pages_.clear();
  shadow_.clear();
}

const GlobalMemory::Array& GlobalMemory::find(const Place& place, std::uint64_t address) const {
  const std::uint64_t index = (address >> kArrayShift) - 1;
  if (index >= arrays_.size()) fail(place, "out of range: the address is far from every argument");
  return arrays_[index];
}

Shadow::Cell& GlobalMemory::cell_at(std::uintptr_t cell) {
  return pages_[cell / kPageCells][cell % kPageCells];
}

std::uint8_t* GlobalMemory::access(const Access& access, std::uint64_t address, int bytes, int alignment) {
  const Array& array = find(access.actor.place, address);
  const auto offset =
      static_cast<std::int64_t>(address - made_up_address(&array - arrays_.data(), array.data));
  if (offset < array.low || offset + bytes > array.high ||
      array.split(offset - array.low, nullptr) + bytes > array.run) {
    const std::string near = array.low == array.high ? ""
                             : offset < array.low    ? ", before " + array.element(array.low)
                                                     : ", beyond " + array.element(offset);
    refuse(access, fmt::format("out of range: {} bytes at byte {} of {}{}; its shape is [{}]", bytes, offset,
                               array.name, near, fmt::join(array.shape, ", ")));
  }
  if ((address & (alignment - 1)) != 0) refuse_alignment(access, array.element(offset), alignment);
  if (access.operation.effect != Effect::read && !array.is_written)
    refuse(access, fmt::format("write to {}, which the kernel takes as constant", array.element(offset)));
  std::uint8_t* memory = array.data + offset;
  if (!array.is_watched) return memory;
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  for_each_cell(start, bytes, [&](std::uintptr_t number, std::uint16_t mask) {
    if (const auto conflict = shadow_.add(cell_at(number), mask, access))
      report_conflict(
          access, *conflict,
          array.element(offset + static_cast<std::int64_t>(number * kCellBytes + conflict->byte - start)));
  });
  return memory;
}

}  // namespace microtile::sim
