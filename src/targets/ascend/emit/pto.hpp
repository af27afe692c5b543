#pragma once

#include <initializer_list>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "targets/ascend/emit/core_writer.hpp"

namespace microtile::ascend {

/// PTO's instructions on tiles that are placed by hand, and the compiler's builtins where it has none.
class PtoWriter : public CoreWriter {
 public:
  PtoWriter(Unit& unit, Core core) : CoreWriter(unit, core, Dialect::pto) {}

  void append_to(Lines& function) const override;

 private:
  void write(const CubeInstruction& instruction) override;
  void write(const VectorInstruction& instruction) override;
  void write(const Saturate& saturate) override;
  void write_semaphore(const Signal& signal, std::string_view pipe) override;
  void write_flag(const Signal& signal) override;
  void write_barrier(std::string_view pipe) override;
  std::string read(const Global& element) override;
  Builtins builtins() const override;

  /// A tile's type, and the part of it that is valid, if that is not all.
  struct View {
    /// A template of the element, the sizes and the valid sizes.
    std::string_view kind;
    std::string element;
    int rows;
    int columns;
    Expr valid_rows;
    Expr valid_columns;
  };
  /// The name of a tile, which is declared at the top if nothing about it varies, and else here.
  std::string tile(const Local& at, const View& view);
  /// The name of a GlobalTensor, which is declared here. `pitch` counts bytes.
  std::string matrix(std::string_view kind, const Global& at, const Expr& rows, const Expr& columns,
                     const Expr& pitch);
  std::string address(const Local& local);
  /// For a builtin.
  std::string pointer(const Local& local, std::string_view element);
  /// One row of `count` elements.
  std::string flat(const Local& at, int count);
  std::string flat(const Operand& operand, int count);
  std::string mask(const Local& at, int count);
  /// A dense matrix's vector.
  std::string vector(const Local& at, Per per, int rows, int columns);
  /// The name of a tile of all of an area, and the index of an element in it.
  std::pair<std::string, std::string> element(const Local& at);
  /// Writes a call. The braces evaluate the arguments in order.
  void invoke(std::string_view function, std::initializer_list<std::string> arguments);

  void call(const LoadFractals& load);
  void call(const ZeroTails& zero);
  void call(const LoadOperand& load);
  void call(const Multiply& product);
  void call(const StoreSums& store);
  void call(const MoveBursts& move);
  /// The valid part of a matrix in L1.
  std::string loaded(const Fractals& matrix, const Expr& rows, const Expr& columns);
  /// A matrix in L0A or L0B, and its scales.
  std::string operand(const Fractals& matrix);
  std::string operand_scales(const Fractals& matrix);
  void store_fractals(const StoreSums& store);

  void call(const LoadRows& load);
  void call(const StoreRows& store);
  void call(const MoveRows& move);
  void call(const Splat& splat);
  void call(const Iota& iota);
  void call(const Unary& unary);
  void call(const Binary& binary);
  void call(const Convert& convert);
  void call(const Compare& compare);
  void call(const Select& select);
  void call(const Broadcast& broadcast);
  void call(const Fold& fold);
  void call(const Gather& gather);
  void call(const Quantize& quantize);
  void call(const ReadScalar& read);
  void call(const WriteScalar& write);
  void call(const AtomicMax& update);

  std::unordered_map<const Area*, std::string> areas_;
  /// The names of the tiles at the top, by their initialisers.
  std::unordered_map<std::string, std::string> tiles_;
  /// The areas of L1 that were loaded with FP4.
  std::unordered_set<const Area*> nibbles_;
};

}  // namespace microtile::ascend
