// One instruction as its pipe runs it: checked access to its operands.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/ascend/machine.hpp"
#include "sim/ascend/numbers.hpp"

namespace microtile::sim::ascend {

/// Elements of up to 32 bits, a word each.
struct Lanes {
  explicit Lanes(Size count = 0) : codes(count) {}

  Size size() const { return std::ssize(codes); }
  bool are_defined() const { return unknown.empty(); }
  bool is_defined(Size lane) const { return unknown.empty() || unknown[lane] == 0; }
  /// Makes some bits of a lane undefined.
  void spoil(Size lane, Origin origin, std::uint32_t bits = ~0U) {
    if (unknown.empty()) unknown.resize(codes.size()), origins.resize(codes.size());
    if (unknown[lane] == 0) origins[lane] = origin;
    unknown[lane] |= bits;
  }
  /// A lane depends on the whole of one of `other`.
  void depend(Size lane, const Lanes& other, Size others) {
    if (!other.is_defined(others)) spoil(lane, other.origins[others]);
  }
  void take(Size lane, const Lanes& other, Size others) {
    codes[lane] = other.codes[others];
    if (!other.is_defined(others)) spoil(lane, other.origins[others], other.unknown[others]);
  }

  std::vector<std::uint32_t> codes;
  /// As in Bytes. Both are empty while all bits are defined.
  std::vector<std::uint32_t> unknown;
  std::vector<Origin> origins;
};

class Execution {
 public:
  /// The registers are as they were when the instruction was issued.
  Execution(Core& core, Pipe pipe, const Registers& registers);

  const Place& place() const { return pipe_.place; }
  const Registers& registers() const { return registers_; }
  const Modes& modes() const { return modes_; }
  /// Its accesses need no barrier after earlier ones of its pipe, as on the scalar and vector pipes.
  void follow_pipe() { follows_pipe_ = true; }

  void check_field(std::string_view name, Size value, Size least, Size most) const {
    ascend::check_field(place(), name, value, least, most);
  }
  void check_operand(const Operand& operand, std::string_view role, Space space, Size alignment) const;
  void check_alignment(const Operand& operand, Size alignment) const;
  /// The vector unit works a register at a time, so a source that a result overlaps is lost.
  void check_apart(const Operand& dst, Size dst_bytes, const Operand& src, Size src_bytes) const;
  /// Throws a Fault if a lane is undefined. `use` says what the instruction does with it.
  void check_defined(const Lanes& lanes, std::string_view use) const;

  /// Offsets count bytes from the operand.
  Bytes read(const Operand& from, Size offset, Size bytes);
  Bytes write(const Operand& to, Size offset, Size bytes);
  /// Of global memory, atomically.
  Bytes update(const Operand& at, Size offset, Size bytes);
  /// To the chip. `from` is part of `source`.
  void move(Bytes to, Bytes from, Size bytes, const Operand& source);

  /// Rows of `count` elements, `pitch` bytes apart.
  Lanes load(const Operand& from, Size offset, Size rows, Size count, Size pitch);
  /// In global memory it adds if atomics are on, and refuses undefined lanes.
  void store(const Operand& to, Size offset, Size rows, Size count, Size pitch, const Lanes& lanes);
  /// The type that stores to global memory add in, if they do.
  std::optional<Element> atomic_type() const;

 private:
  Bytes access(const Operation& operation, const Operand& operand, Size offset, Size bytes);
  Origin first_read_of(const Operand& source);
  void add_atomically(const Operand& to, Size offset, std::span<const std::uint32_t> codes);

  Core& core_;
  Machine& machine_;
  PipeState& pipe_;
  Registers registers_;
  Modes modes_;
  bool follows_pipe_;
};

// The models.
void execute(Execution& run, const Bursts& bursts);
void execute(Execution& run, const FractalLoad& load);
void execute(Execution& run, const MatrixFill& fill);
void execute(Execution& run, const OperandLoad& load);
void execute(Execution& run, const Product& product);
void execute(Execution& run, const SumStore& store);
void execute(Execution& run, const VectorMap& map);
void execute(Execution& run, const VectorReduction& reduction);
void execute(Execution& run, const VectorGather& gather);
void execute(Execution& run, const VectorQuantization& quantization);
void execute(Execution& run, const VectorScratch& scratch);

/// Which pipe of a core moves bytes between these memories. Throws a Fault if none does.
Pipe pipe_of(const Core& core, const Bursts& bursts);

}  // namespace microtile::sim::ascend
