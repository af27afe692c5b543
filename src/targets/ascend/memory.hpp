// The cores, pipes and memories of an Ascend 950, and places in them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/buffer.hpp"

namespace microtile::ascend {

using ir::Buffer;
using ir::Expr;

enum class Dialect : std::uint8_t { ascendc, pto };
enum class Core : std::uint8_t { cube, vector };
enum class Pipe : std::uint8_t { scalar, mte2, mte1, m, fix, v, mte3 };
/// The scales of an operand in L0A or L0B lie in a buffer of their own, at a sixteenth of its address.
enum class Memory : std::uint8_t { l1, l0a, l0b, l0c, fb, ub };

/// The unit of transfers, and the width of a fractal.
constexpr int kBlockBytes = 32;
constexpr int kFractalRows = 16;

// As the vendor spells them: "MTE2", "L0A".
std::string_view name(Pipe pipe);
std::string_view name(Memory memory);
/// The bytes that a kernel may use.
int capacity(Memory memory);

/// One pipe of one core.
struct Agent {
  Core core;
  Pipe pipe;
  bool operator==(const Agent&) const = default;
};

/// Bytes on the chip that are placed, and synchronised, as a whole.
struct Area {
  /// May hold any text of the user's.
  std::string name;
  Memory memory;
  int bytes;
  /// Whether an iteration may read what an earlier one wrote, in a loop that holds all its uses.
  bool carries = false;
  /// An area of a ring has two copies, one after the other. This variable says which is in use.
  Expr slot;
  /// Once allocated.
  int address = 0;
};
using AreaPtr = std::shared_ptr<Area>;

/// `bytes` is rounded up to the memory's alignment.
AreaPtr make_area(std::string name, Memory memory, int bytes);
/// For a tile whose matrices are padded to `rows` x `row_bytes`. Refuses one of the program's own that alone
/// overfills the memory, before its size can overflow a sum.
AreaPtr make_area(const Buffer& tile, Memory memory, std::int64_t rows, std::int64_t row_bytes);

/// Elements on the chip. Offsets and pitches count bytes everywhere.
struct Local {
  AreaPtr area;
  DType dtype = DType::uint8;
  Expr offset = 0;

  Local operator+(const Expr& bytes) const { return {area, dtype, offset + bytes}; }
  Local as(DType other) const { return {area, other, offset}; }
};
/// Within its memory, once allocated.
Expr address_of(const Local& local);

/// Elements of an array in global memory.
struct Global {
  Buffer array;
  DType dtype = DType::uint8;
  /// int64.
  Expr offset;

  Global operator+(const Expr& bytes) const { return {array, dtype, offset + bytes}; }
  Global as(DType other) const { return {array, other, offset}; }
};
/// The byte at which an element starts, in any layout. The indices are not checked.
Global element_of(const Buffer& array, const std::vector<Expr>& indices);
/// Between neighbours along an axis, or between its tiles if it is tiled. int64.
Expr pitch_of(const Buffer& array, int axis);

/// What an instruction touches, and who runs it.
struct Effects {
  Agent agent;
  std::vector<AreaPtr> reads;
  std::vector<AreaPtr> writes;
  Buffer array_read;
  Buffer array_written;
};

/// For listings: "L1:a_tile[512]".
std::string to_string(const Local& local);
std::string to_string(const Global& global);

}  // namespace microtile::ascend
