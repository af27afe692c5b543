// What the vector core does. Everything runs on V unless it names another pipe.
//
// Every Local lies in UB and, but for those of scalars, starts on a block. An instruction with a `count`
// takes that many consecutive elements of each operand, and writes no more. Counts are at least one and need
// not fill a block. Elements are whatever the Local's type says, and so is a scalar operand.
//
// Lanes past the end of a row hold undefined bytes. So no operand may trap, a division by zero included, and
// a bit of a mask is defined or not on its own.
#pragma once

#include <variant>

#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// The most rows of one transfer or move.
constexpr int kMostRows = 4095;

/// `rows` runs of `bytes` bytes. Neither is zero when the transfer is issued.
struct Runs {
  Expr rows;
  Expr bytes;
  /// What `rows` never exceeds.
  int most_rows;
  /// Whole blocks, and at least `bytes`.
  int ub_pitch;
  /// int64, and not negative. The rows of a load may overlap.
  Expr global_pitch;
};

/// On MTE2, as uint8. Zeros follow each run, up to the end of its block.
struct LoadRows {
  Local dst;
  Global src;
  Runs runs;
};

/// On MTE3, as uint8. If it `adds`, it does so atomically, as float32, float16, bfloat16 or int32.
struct StoreRows {
  Global dst;
  Local src;
  Runs runs;
  bool adds = false;
};

/// As uint8. The length and the pitches are whole blocks, and no two runs overlap.
struct MoveRows {
  Local dst;
  Local src;
  int rows;
  int bytes;
  int dst_pitch;
  int src_pitch;
};

/// float32, int32, uint32, uint16 or uint8.
struct Splat {
  Local dst;
  Expr value;
  int count;
};

/// 0, 1, 2 and so on, as int32.
struct Iota {
  Local dst;
  int count;
};

/// `bit_not` takes uint8, and the others float32. These keep subnormal numbers; `sqrt` rounds correctly, and
/// `exp` and `log` are within one unit in the last place.
struct Unary {
  enum class Kind : std::uint8_t { abs, exp, log, sqrt, bit_not } kind;
  Local dst;
  Local src;
  int count;
};

/// Elements, or one scalar for all.
using Operand = std::variant<Local, Expr>;

/// Integers wrap, and their division truncates. float32 rounds correctly and keeps subnormal numbers; its
/// `min` and `max` give NaN if either operand is, and put -0 below +0.
///
///   kind                      of elements                with a scalar `b`
///   add, mul                  float32, int32             the same
///   sub                       float32, int32
///   div                       float32, int32, uint32
///   min, max                  float32, int32, uint32     float32, int32
///   bit_and, bit_or           int32, uint8
///   shift_left, shift_right   int32, uint32              the same
///
/// A shift by less than 0 or more than 31 gives any result. To the right, int32 keeps its sign.
struct Binary {
  enum class Kind : std::uint8_t { add, sub, mul, div, min, max, bit_and, bit_or, shift_left, shift_right };
  Kind kind;
  Local dst;
  Local a;
  Operand b;
  int count;
};

/// Integers saturate, and take NaN as zero. CTRL decides whether reals do; e2m1 always does.
///
///   from                            to                       rounding
///   float32                         float16, e4m3, e5m2      nearest
///   float32                         bfloat16                 nearest, trunc
///   float32                         int32, whole float32     nearest, floor, trunc
///   bfloat16                        e2m1                     nearest
///   int32                           float32                  nearest
///   float16, bfloat16, e4m3, e5m2   float32                  none
///   e2m1                            bfloat16                 none
///   int8, int16                     int32                    none
///   uint8                           uint16                   none
///   int32                           uint8, uint16            none
///
/// A count of e2m1 is even, and counts nibbles.
struct Convert {
  Local dst;
  Local src;
  /// `nearest` takes ties to even.
  enum class Rounding : std::uint8_t { none, nearest, floor, trunc } rounding;
  int count;
};

/// A mask is uint8, with one bit for each element from the low bit up. It has room for a multiple of this
/// many.
constexpr int kMaskBits = 256;
/// Divides the count of a comparison.
constexpr int kComparedLanes = 64;

/// float32, int32 or uint32, to a mask. With NaN only `ne` holds.
struct Compare {
  enum class Kind : std::uint8_t { eq, ne, lt, le, gt, ge } kind;
  Local dst;
  Local a;
  Operand b;
  int count;
};

/// mask ? a : b, of float32, int32, uint16 or uint8. Only the first two take a scalar.
struct Select {
  Local dst;
  Local mask;
  Local a;
  Operand b;
  int count;
};

/// Which axis of a dense matrix a vector has an element for.
enum class Per : std::uint8_t { row, column };
/// A broadcast to shorter rows would borrow scratch space in AscendC.
constexpr int kLeastBroadcastColumns = 32;

/// Fills a dense matrix of float32 or int32, whose rows are whole blocks, from a vector apart from it.
struct Broadcast {
  Local dst;
  Local src;
  Per per;
  int rows;
  int columns;
};

/// Reduces a dense matrix of float32 or int32, whose rows are whole blocks, to a vector. Sums have any order,
/// and the extremes are those of Binary. `scratch` is uint8 and as large as the matrix. The three lie apart,
/// and the matrix stays as it is.
struct Fold {
  enum class Kind : std::uint8_t { sum, min, max } kind;
  Local dst;
  Local src;
  Local scratch;
  Per per;
  int rows;
  int columns;
};

/// How many elements of uint8 or uint16 a table may have.
constexpr int kLongestNarrowTable = 1 << 16;

/// dst[i] = table[indices[i]], for int32, uint16 or uint8. `dst` lies apart from the others.
///
/// The indices are as the dialect wants them. In AscendC they are uint32 and count bytes. In PTO they count
/// elements, and are uint16 for a table of uint8, and else uint32. All are defined, and inside the table.
struct Gather {
  Local dst;
  Local table;
  int table_count;
  Local indices;
  int count;
};

/// TQUANT by the OCP rule, in PTO only: one row of `count` elements, a multiple of 256, in blocks of 32. It
/// takes float32, bfloat16 or float16 to e4m3, and the last two to e2m1. It leaves CTRL as it found it.
struct Quantize {
  Local dst;
  /// uint8.
  Local scales;
  Local src;
  /// Scratch of the source's type, each with room for `count / 16` elements and 256 bytes more.
  Local peaks;
  Local multipliers;
  int count;
};

// These three run on the scalar pipe. Their elements have 32 or 64 bits.

/// Declares a variable of the vector core, for the rest of its block, that holds an element of UB.
struct ReadScalar {
  Expr variable;
  Local src;
};

struct WriteScalar {
  Local dst;
  Expr value;
};

/// int32 or uint32. Transfers have no unsigned maximum.
struct AtomicMax {
  Global dst;
  Expr value;
};

using VectorInstruction =
    std::variant<LoadRows, StoreRows, MoveRows, Splat, Iota, Unary, Binary, Convert, Compare, Select,
                 Broadcast, Fold, Gather, Quantize, ReadScalar, WriteScalar, AtomicMax>;

Effects effects_of(const VectorInstruction& instruction);
/// What the scalar unit evaluates to issue an instruction: offsets, counts and scalar operands.
std::vector<Expr> expressions_of(const VectorInstruction& instruction);
/// Its places in UB, with those that it writes first.
std::vector<Local*> locals_of(VectorInstruction& instruction);
/// Whether its result may overwrite an operand.
bool works_in_place(const VectorInstruction& instruction);
std::string to_string(const VectorInstruction& instruction);

}  // namespace microtile::ascend
