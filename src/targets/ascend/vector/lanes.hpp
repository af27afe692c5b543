// Expressions as vector instructions.
//
// The points of a box lie in lanes, row after row and `pitch` lanes apart. All operands have that one
// arrangement, whatever their types, so one flat instruction serves the whole box.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "targets/ascend/vector/box.hpp"
#include "targets/ascend/vector/workspace.hpp"

namespace microtile::ascend {

/// The expressions may read tiles, but only such arrays as the scalar unit reads.
class Lanes {
 public:
  Lanes(Workspace& workspace, Box box, int pitch);

  /// A value as memory holds its type. The result may be part of a tile.
  Local stored(const Expr& expr);
  /// A value in 32 bits: a float32, or as int32 an integer's value, an int64's low half or a narrow real's
  /// code.
  Local words(const Expr& expr);
  /// False in the lanes that follow a row.
  Expr is_in_box() const;

 private:
  enum class Form : std::uint8_t { stored, words, mask };
  Local held(Form form, const Expr& expr);
  /// Equal expressions get one number.
  int number_of(const Expr& expr);
  bool is_scalar(const Expr& expr) { return !box_.varies(expr) && workspace_.is_computable(expr); }
  Local fresh(DType dtype) { return workspace_.scratch(dtype, count_); }

  Local compute_stored(const Expr& expr);
  Local compute_words(const Expr& expr);
  Local compute_mask(const Expr& expr);
  Local position(const Expr& variable);
  Local recast(const Expr& expr);
  Local arithmetic(const Expr& expr);
  Local comparison(const Expr& expr);
  Local compare(Compare::Kind kind, const Local& a, Operand b);
  Local choice(const Expr& expr, Form form);
  Local convert(DType to, const Local& src, Convert::Rounding rounding = Convert::Rounding::none);
  Local widen(const Local& narrow);
  Local narrow_real(DType to, const Expr& value);
  Local pack(const Expr& expr);

  // In reads.cpp.
  /// Computes a value that neighbouring points share once for all of them.
  std::optional<Local> spread(const Expr& expr);
  std::optional<Local> read_rows(const Expr& load);
  Local gather(const Expr& load);
  Local read(const Expr& load);

  Workspace& workspace_;
  Box box_;
  int pitch_;
  int count_;
  Expr lane_;
  std::unordered_map<const ir::ExprNode*, std::pair<Expr, int>> numbered_;
  std::map<std::tuple<ir::Op, DType, std::int64_t, const void*, std::vector<int>>, int> numbers_;
  std::map<std::pair<Form, int>, Local> held_;
};

/// Where a box's elements of a tile lie, if they are known to be inside it, in rows that start on a block.
/// The pitch may be anything.
std::optional<Rows> rows_at(Workspace& workspace, const Box& box, const Expr& load);
/// Whether transfers and moves can take such rows.
bool are_movable(const Rows& rows, const Box& box);

/// A value of a type of its own that all points share, as the scalar unit can evaluate it.
Expr to_scalar(Workspace& workspace, const Expr& expr);

}  // namespace microtile::ascend
