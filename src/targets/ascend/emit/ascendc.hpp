#pragma once

#include <initializer_list>
#include <map>
#include <string>

#include "targets/ascend/emit/core_writer.hpp"

namespace microtile::ascend {

/// The C++ basic API, over tensors that are placed by hand.
class AscendCWriter : public CoreWriter {
 public:
  AscendCWriter(Unit& unit, Core core) : CoreWriter(unit, core, Dialect::ascendc) {}

 private:
  void write(const CubeInstruction& instruction) override;
  void write(const VectorInstruction& instruction) override;
  void write(const Saturate& saturate) override;
  void write_semaphore(const Signal& signal, std::string_view pipe) override;
  void write_flag(const Signal& signal) override;
  void write_barrier(std::string_view pipe) override;
  std::string read(const Global& element) override;
  Builtins builtins() const override;

  /// The name of a tensor over all of an area or array, which is declared once for each type.
  std::string whole(const Local& local);
  std::string whole(const Global& global);
  /// A tensor that starts there.
  std::string tensor(const Local& local);
  std::string tensor(const Global& global);
  std::string from(const std::string& tensor, const Expr& index);
  /// Writes a call. `rest` follows the operands.
  void invoke(const std::string& function, std::initializer_list<Operand> operands,
              std::string_view rest = "");
  /// Declares `type name = value` once, for a template argument, and gives the name.
  std::string config(std::string_view type, const std::string& name, std::string_view value);
  /// A function of float32 that keeps subnormal numbers, and errs by at most so many units in the last place.
  std::string precise(const std::string& function, int units);
  /// The name of an array of two sizes.
  std::string shape(int rows, int columns);

  using Fields = std::initializer_list<std::pair<std::string_view, Expr>>;
  /// Declares a struct, and assigns its fields.
  void declare(std::string_view type, std::string_view name, Fields fields);

  void call(const LoadFractals& load);
  void call(const ZeroTails& zero);
  void call(const LoadOperand& load);
  void call(const Multiply& product);
  void call(const StoreSums& store);
  void call(const MoveBursts& move);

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
  static void call(const Quantize& quantize);
  void call(const ReadScalar& read);
  void call(const WriteScalar& write);
  void call(const AtomicMax& update);
  /// Runs `body`, with additions to global memory in place of stores if there is a type to add.
  void adding(std::optional<DType> dtype, const std::function<void()>& body);

  /// By area or array, and type.
  std::map<std::pair<const void*, DType>, std::string> tensors_;
  std::map<std::pair<int, int>, std::string> shapes_;
};

}  // namespace microtile::ascend
