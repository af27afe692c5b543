#include "targets/ascend/memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/diagnostic.hpp"
#include "ir/layout.hpp"
#include "ir/printer.hpp"

namespace microtile::ascend {
namespace {

struct MemoryFacts {
  std::string_view name;
  int capacity;
  int alignment;
};

// The vendor's compiler keeps 8 KiB of UB.
constexpr auto kMemories = std::to_array<MemoryFacts>({{"L1", 512 * 1024, kBlockBytes},
                                                       {"L0A", 64 * 1024, 1024},
                                                       {"L0B", 64 * 1024, 1024},
                                                       {"L0C", 256 * 1024, 1024},
                                                       {"FB", 4 * 1024, 128},
                                                       {"UB", 248 * 1024, kBlockBytes}});
constexpr auto kPipes = std::to_array<std::string_view>({"S", "MTE2", "MTE1", "M", "FIX", "V", "MTE3"});

const MemoryFacts& facts(Memory memory) { return kMemories.at(static_cast<std::size_t>(memory)); }

int unit_bytes(const Buffer& array) { return std::max(array->type.bits() / 8, 1); }

std::string place(const std::string& base, const Expr& offset) {
  return ir::is_constant(offset, 0) ? base : fmt::format("{}[{}]", base, ir::to_string(offset));
}

}  // namespace

std::string_view name(Pipe pipe) { return kPipes.at(static_cast<std::size_t>(pipe)); }

std::string_view name(Memory memory) { return facts(memory).name; }

int capacity(Memory memory) { return facts(memory).capacity; }

AreaPtr make_area(std::string name, Memory memory, int bytes) {
  return std::make_shared<Area>(
      Area{std::move(name), memory, static_cast<int>(round_up(bytes, facts(memory).alignment))});
}

AreaPtr make_area(const Buffer& tile, Memory memory, std::int64_t rows, std::int64_t row_bytes) {
  const std::int64_t bytes = (tile.rank() == 3 ? ir::tile_shape(tile)[0] : 1) * rows * row_bytes;
  if (bytes > capacity(memory) && tile->where.file != nullptr) {
    ir::refuse(tile->where, "{} needs {} bytes of {}, and Ascend 950 has {}: make it smaller", tile->name,
               bytes, name(memory), capacity(memory));
  }
  return make_area(tile->name, memory, static_cast<int>(bytes));
}

Expr address_of(const Local& local) {
  const Area& area = *local.area;
  return (area.slot.defined() ? area.address + area.slot * area.bytes : Expr(area.address)) + local.offset;
}

Global element_of(const Buffer& array, const std::vector<Expr>& indices) {
  const int bits = array->type.bits();
  const int common = std::gcd(bits, 8);
  Expr offset = std::int64_t{0};
  for (int axis = 0; axis < array.rank(); ++axis) {
    const bool is_packed = bits < 8 && axis == array.rank() - 1;
    const Expr unit = is_packed ? indices[axis] * (bits / common) / (8 / common) : indices[axis];
    offset = offset + ir::tiled_offset(array->tiling[axis], array->strides[axis], unit);
  }
  return {array, array->type.dtype(), offset * unit_bytes(array)};
}

Expr pitch_of(const Buffer& array, int axis) {
  return ir::cast(DType::int64, array->strides[axis]) * unit_bytes(array);
}

std::string to_string(const Local& local) {
  return place(fmt::format("{}:{}", name(local.area->memory), ir::Names().fresh(local.area->name)),
               local.offset);
}

std::string to_string(const Global& global) { return place(ir::Names().of(global.array), global.offset); }

}  // namespace microtile::ascend
