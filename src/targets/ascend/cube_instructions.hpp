// What the cube core does, a descriptor each. None is issued with a count of zero.
#pragma once

#include <array>
#include <optional>
#include <variant>

#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// A matrix in NZ order, by its physical size: groups of 32 bytes of columns (of 16 columns in L0C), each of
/// which holds all the rows.
struct Fractals {
  Local at;
  int rows;
  int columns;

  int row_bytes() const { return columns * info(at.dtype).bits / 8; }
  int bytes() const { return rows * row_bytes(); }
};

/// Global memory to L1, on MTE2. Elements have 1, 2 or 4 bytes. The matrices land `dst.bytes()` apart.
///
/// Block scales move as pairs, by DN2NZ: `dst` is uint16, with a row for every 64 of K and a column for every
/// row of the operand. Scales that are in that order already move by ND2NZ, 16 columns a matrix.
struct LoadFractals {
  Global src;
  Fractals dst;
  /// ND2NZ reads lines that are rows of `dst`, and DN2NZ lines that are its columns.
  enum class Order : std::uint8_t { nd, dn } order;
  bool holds_scales;
  Expr count;
  Expr rows;
  Expr columns;
  Expr line_pitch;
  Expr matrix_pitch;
};

/// `repeat` runs of `blocks` times 32 zero bytes, `gap` blocks apart. A count may be zero.
struct Fill {
  Local dst;
  Expr repeat;
  Expr blocks;
  Expr gap;
};

/// Zeroes what a load of `rows` x `columns` leaves of a matrix in L1, on MTE2. Either may be zero, or whole.
struct ZeroTails {
  Fractals tile;
  bool holds_scales;
  Expr rows;
  Expr columns;

  /// The rows below the load, and the groups of columns after it.
  std::array<Fill, 2> fills() const;
};

/// A window of a matrix in L1 to L0A or L0B, on MTE1. Windows are whole fractals.
struct LoadOperand {
  /// Its rows run along M or N and its columns along K, or the other way round if it `transposes`.
  Fractals src;
  Expr first_row;
  Expr first_column;
  bool transposes;
  /// M or N by K, for both operands.
  Fractals dst;

  struct Scales {
    /// As a load leaves them. The window starts at the operand's own M or N, and K.
    Fractals pairs;
    Expr first_line;
    Expr first_pair;
  };
  std::optional<Scales> scales;
};

/// acc[m, n] += a[m, k] * b[n, k] over whole matrices, on M.
struct Multiply {
  Fractals acc;
  Fractals a;
  Fractals b;
  /// Whether the operands have block scales.
  bool is_scaled;
  /// A run-time condition: the sums start from zero.
  Expr clears;
  /// Its operands are zeros, since nothing else can write L0C.
  bool only_zeroes = false;
};

/// L0C to global memory or UB, on FIX. It converts to the type of `dst`.
struct StoreSums {
  /// The address may lie whole rows and groups of columns into the matrix.
  Fractals src;
  std::variant<Global, Local> dst;
  /// NZ2ND, NZ2DN or NZ2NZ. UB takes only the first, with no option.
  enum class Order : std::uint8_t { nd, dn, nz } order;
  Expr rows;
  Expr columns;
  /// Between rows, columns or groups of columns.
  Expr pitch;
  bool relu = false;
  bool adds = false;

  /// One 64-bit word for each column, `count` in all, which pass from L1 through the fixpipe buffer.
  struct Words {
    Local in_l1;
    Local in_fb;
    int count;
  };
  std::optional<Words> words;

  DType result() const;
  /// The name of its QuantMode_t.
  std::string_view mode() const;
};
/// The mode that stores such sums as such a result, if there is one.
std::optional<std::string_view> store_mode(DType sums, DType result, bool with_words);

/// Bytes from UB to L1, on the vector core's MTE3, or back, on MTE1. Lengths and gaps count blocks.
struct MoveBursts {
  Local src;
  Local dst;
  int count;
  int blocks;
  int src_gap;
  int dst_gap;
};

using CubeInstruction = std::variant<LoadFractals, ZeroTails, LoadOperand, Multiply, StoreSums, MoveBursts>;

Effects effects_of(const CubeInstruction& instruction);
std::string to_string(const CubeInstruction& instruction);

}  // namespace microtile::ascend
