// The points that one sequence of vector instructions works on, and how expressions vary over them.
#pragma once

#include <optional>
#include <unordered_map>

#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// An index as the sum of what all points share, and the rest.
struct Split {
  Expr shared;
  Expr varying;
};

/// How far an index moves for each row, and for each column.
struct Slope {
  std::int64_t per_row;
  std::int64_t per_column;
  bool operator==(const Slope&) const = default;
};

class Box {
 public:
  Box(int rows, int columns);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  /// A variable, even along an axis of one index.
  const Expr& row() const { return row_; }
  const Expr& column() const { return column_; }
  /// Zero along an axis of one index.
  Expr row_offset() const { return rows_ > 1 ? row_ : 0; }
  Expr column_offset() const { return columns_ > 1 ? column_ : 0; }

  struct Variation {
    bool along_rows = false;
    /// The expression is the same over each aligned run of this many columns; zero if over all.
    int grain = 0;
    bool reads_tile = false;
  };
  const Variation& variation(const Expr& expr) const;
  bool varies(const Expr& expr) const { return variation(expr).along_rows || variation(expr).grain != 0; }
  /// Declares a variable that differs at every point.
  void add_variable(const Expr& variable) { known_[variable.get()] = {variable, {true, 1}}; }

  Split split(const Expr& index) const;
  /// If an expression is a sum of constant multiples of the row and the column.
  std::optional<Slope> slope(const Expr& varying) const;
  /// Whether the varying part of an index is the column.
  bool follows_columns(const Expr& index) const;

 private:
  int rows_;
  int columns_;
  Expr row_;
  Expr column_;
  /// It keeps the nodes alive.
  mutable std::unordered_map<const ir::ExprNode*, std::pair<Expr, Variation>> known_;
};

/// The same sum, with a varying part whose least value is zero.
Split from_zero(const Split& index);

bool is_below(const Expr& index, std::int64_t extent);
bool fits(const Expr& value, DType dtype);
bool is_multiple(const Expr& value, std::int64_t of);
/// As int32. The bounds lie in its range.
Expr clamped(const Expr& value, int least, int most);

/// How many elements make the shortest run of whole bytes, and of whole blocks.
int byte_run(DType dtype);
int block_run(DType dtype);
/// The bytes of so many elements, which are whole ones.
Expr bytes_of(const Expr& count, DType dtype);
/// The bytes that hold so many elements.
int bytes_of(int count, DType dtype);
int whole_blocks(int bytes);

}  // namespace microtile::ascend
