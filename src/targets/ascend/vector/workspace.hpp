// The state of one statement's lowering: the steps so far, and its temporaries in UB.
#pragma once

#include <functional>
#include <stdexcept>
#include <unordered_set>

#include "targets/ascend/lowering.hpp"

namespace microtile::ascend {

/// Thrown where a strip cannot be lowered in its shape, so that a smaller one is tried. Everything can be
/// lowered a point at a time.
struct Misfit : std::logic_error {
  Misfit() : std::logic_error("no strip of a statement fits the vector core") {}
};

/// An axis to cut into strips, of `least` to `most` indices. `least` is a power of two.
struct Cut {
  int extent;
  int most;
  int least = 1;
};

/// Lowers the part of a box with these origins and extents.
using StripLowering = std::function<void(const std::vector<Expr>&, const std::vector<int>&)>;

class Workspace {
 public:
  Workspace(Lowering& lowering, const ir::Stmt& stmt);

  Dialect dialect() const { return lowering_.dialect(); }
  int scratch_bytes() const { return lowering_.scratch_bytes(); }
  ir::Location where() const { return where_; }
  /// Hands over the steps and the notes.
  Steps finish();
  /// Says what is slow about this statement.
  void note(const std::string& reason);

  /// A tile that the statement does not name is a temporary.
  const Rows& rows_of(const Buffer& tile);
  /// In bytes, between neighbours along any axis but the last.
  int pitch_along(const Buffer& tile, int axis);
  Local place_of(const Buffer& tile, const std::vector<Expr>& indices);
  /// A tile over bytes that exist. Its pitch need not be whole blocks.
  Buffer view(const Rows& rows, const std::vector<int>& shape);
  /// The bytes of a tile or an array of a type under 8 bits, as uint8.
  Buffer as_bytes(const Buffer& buffer);
  /// The argument behind an array, which may be such a view.
  const Buffer& argument_of(const Buffer& array) const;
  bool is_written(const Buffer& array) const;
  /// Room for elements that one instruction will write, and no other.
  Local scratch(DType dtype, int count);

  /// Whether the scalar unit can evaluate an expression, if it knows the variables.
  bool is_computable(const Expr& expr);
  /// The same of one operation, whatever its operands.
  bool has_scalar_form(const Expr& expr) const;
  /// Names a value for the rest of the block.
  Expr define(std::string name, const Expr& value);

  void emit(VectorInstruction instruction) { steps_.push_back({std::move(instruction), where_}); }
  void saturate(bool is_on) { steps_.push_back({Saturate{Core::vector, is_on}, where_}); }
  /// Has the latest instruction write to `to`, if it wrote `from` and may.
  bool redirect(const Local& from, const Local& to);
  void branch(const Expr& condition, const std::function<void()>& body);
  /// The body gets the index. What is the same in every iteration is computed before the first.
  void loop(const std::string& name, const Expr& start, const Expr& stop, int step,
            const std::function<void(const Expr&)>& body);
  /// No two transfers of the body write one byte.
  void together(const std::function<void()>& body);
  /// Lowers a box in the largest strips that fit, and returns their shape. Earlier axes are cut first.
  std::vector<int> in_strips(const std::vector<Cut>& cuts, const StripLowering& lower);

 private:
  Steps collect(const std::function<void()>& body);
  AreaPtr temporary(std::string name, int bytes);
  void hoist(Steps& body, std::unordered_set<const Area*>& constants);
  void walk_strips(const std::vector<Cut>& cuts, const std::vector<int>& strip, std::vector<Expr> origins,
                   std::vector<int> extents, const StripLowering& lower);
  Steps in_place(Steps steps) const;
  std::int64_t peak_bytes(const Steps& steps) const;

  Lowering& lowering_;
  ir::Location where_;
  ir::Accesses named_;
  std::vector<Buffer> written_;
  Steps steps_;
  std::vector<std::string> notes_;
  // These keep their keys alive.
  std::unordered_map<const ir::BufferNode*, std::pair<Buffer, Rows>> tiles_;
  std::unordered_map<const ir::BufferNode*, std::pair<Buffer, Buffer>> viewed_arrays_;
  std::unordered_map<const ir::ExprNode*, std::pair<Expr, bool>> computable_;
  std::unordered_set<AreaPtr> temporaries_;
  std::unordered_set<AreaPtr> written_once_;
};

/// The longest expression that the scalar unit is given, written out.
constexpr int kLongestScalar = 200;

}  // namespace microtile::ascend
