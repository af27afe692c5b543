#include "targets/ascend/vector/instructions.hpp"

#include <fmt/format.h>

#include <array>

#include "ir/kernel.hpp"
#include "ir/printer.hpp"

namespace microtile::ascend {
namespace {

/// Refers to elements or to a scalar.
struct Member {
  Member(const Local& elements) : local(&elements), scalar(&elements.offset) {}
  Member(const Expr& value) : scalar(&value) {}
  Member(const Operand& operand)
      : Member(std::visit([](const auto& either) { return Member(either); }, operand)) {}

  const Local* local = nullptr;
  /// The offset, or the scalar.
  const Expr* scalar = nullptr;
};

/// An instruction, taken apart.
struct Parts {
  std::string name;
  std::vector<Member> written;
  std::vector<Member> read;
  /// For listings. That of a transfer comes from its runs.
  std::string shape;
  Pipe pipe = Pipe::v;
  const Global* source = nullptr;
  const Global* destination = nullptr;
  const Runs* runs = nullptr;
};

template <class Enum, class... Names>
std::string name_of(Enum value, Names... names) {
  return std::array{names...}.at(static_cast<std::size_t>(value));
}

std::string shape_of(const Runs& runs) {
  return fmt::format("{} x {} bytes, {} apart in UB and {} in GM", ir::to_string(runs.rows),
                     ir::to_string(runs.bytes), runs.ub_pitch, ir::to_string(runs.global_pitch));
}

std::string shape_of(const Local& local, int count) { return fmt::format("{} {}", count, name(local.dtype)); }

std::string shape_of(const Local& local, int rows, int columns, Per per) {
  return fmt::format("{} x {}, one for each {}", rows, shape_of(local, columns),
                     name_of(per, "row", "column"));
}

Parts parts_of(const LoadRows& load) {
  return {"load_rows", {load.dst}, {}, {}, Pipe::mte2, &load.src, nullptr, &load.runs};
}

Parts parts_of(const StoreRows& store) {
  const std::string what = store.adds ? fmt::format("add_rows.{}", name(store.dst.dtype)) : "store_rows";
  return {what, {}, {store.src}, {}, Pipe::mte3, nullptr, &store.dst, &store.runs};
}

Parts parts_of(const MoveRows& move) {
  return {"move_rows",
          {move.dst},
          {move.src},
          fmt::format("{} x {} bytes, from {} apart to {}", move.rows, move.bytes, move.src_pitch,
                      move.dst_pitch)};
}

Parts parts_of(const Splat& splat) {
  return {"splat", {splat.dst}, {splat.value}, shape_of(splat.dst, splat.count)};
}

Parts parts_of(const Iota& iota) { return {"iota", {iota.dst}, {}, shape_of(iota.dst, iota.count)}; }

Parts parts_of(const Unary& unary) {
  return {name_of(unary.kind, "abs", "exp", "log", "sqrt", "not"),
          {unary.dst},
          {unary.src},
          shape_of(unary.dst, unary.count)};
}

Parts parts_of(const Binary& binary) {
  return {name_of(binary.kind, "add", "sub", "mul", "div", "min", "max", "and", "or", "shift_left",
                  "shift_right"),
          {binary.dst},
          {binary.a, binary.b},
          shape_of(binary.dst, binary.count)};
}

Parts parts_of(const Convert& convert) {
  return {"convert" + name_of(convert.rounding, "", ".nearest", ".floor", ".trunc"),
          {convert.dst},
          {convert.src},
          fmt::format("{} to {}", shape_of(convert.src, convert.count), name(convert.dst.dtype))};
}

Parts parts_of(const Compare& compare) {
  return {"compare." + name_of(compare.kind, "eq", "ne", "lt", "le", "gt", "ge"),
          {compare.dst},
          {compare.a, compare.b},
          shape_of(compare.a, compare.count)};
}

Parts parts_of(const Select& select) {
  return {"select", {select.dst}, {select.mask, select.a, select.b}, shape_of(select.dst, select.count)};
}

Parts parts_of(const Broadcast& spread) {
  return {
      "broadcast", {spread.dst}, {spread.src}, shape_of(spread.dst, spread.rows, spread.columns, spread.per)};
}

Parts parts_of(const Fold& fold) {
  return {"fold." + name_of(fold.kind, "sum", "min", "max"),
          {fold.dst, fold.scratch},
          {fold.src},
          shape_of(fold.src, fold.rows, fold.columns, fold.per)};
}

Parts parts_of(const Gather& gather) {
  return {"gather", {gather.dst}, {gather.table, gather.indices}, shape_of(gather.dst, gather.count)};
}

Parts parts_of(const Quantize& quantize) {
  return {"quantize",
          {quantize.dst, quantize.scales, quantize.peaks, quantize.multipliers},
          {quantize.src},
          fmt::format("{} to {}", shape_of(quantize.src, quantize.count), name(quantize.dst.dtype))};
}

Parts parts_of(const ReadScalar& read) {
  return {read.variable->name + " = read", {}, {read.src}, shape_of(read.src, 1), Pipe::scalar};
}

Parts parts_of(const WriteScalar& write) {
  return {"write", {write.dst}, {write.value}, shape_of(write.dst, 1), Pipe::scalar};
}

Parts parts_of(const AtomicMax& update) {
  return {"atomic_max", {},      {update.value}, fmt::format("1 {}", name(update.dst.dtype)),
          Pipe::scalar, nullptr, &update.dst};
}

Parts take_apart(const VectorInstruction& instruction) {
  return std::visit([](const auto& node) { return parts_of(node); }, instruction);
}

std::vector<Member> members_of(const Parts& parts) {
  std::vector<Member> members = parts.written;
  members.insert(members.end(), parts.read.begin(), parts.read.end());
  return members;
}

}  // namespace

Effects effects_of(const VectorInstruction& instruction) {
  const Parts parts = take_apart(instruction);
  Effects effects{.agent = {Core::vector, parts.pipe}};
  for (const Member& member : parts.written) effects.writes.push_back(member.local->area);
  for (const Member& member : parts.read) {
    if (member.local != nullptr) effects.reads.push_back(member.local->area);
  }
  if (parts.source != nullptr) effects.array_read = parts.source->array;
  if (parts.destination != nullptr) effects.array_written = parts.destination->array;
  return effects;
}

std::vector<Expr> expressions_of(const VectorInstruction& instruction) {
  const Parts parts = take_apart(instruction);
  std::vector<Expr> found;
  for (const Member& member : members_of(parts)) found.push_back(*member.scalar);
  for (const Global* global : {parts.source, parts.destination}) {
    if (global != nullptr) found.push_back(global->offset);
  }
  if (parts.runs != nullptr)
    found.insert(found.end(), {parts.runs->rows, parts.runs->bytes, parts.runs->global_pitch});
  return found;
}

std::vector<Local*> locals_of(VectorInstruction& instruction) {
  std::vector<Local*> locals;
  for (const Member& member : members_of(take_apart(instruction))) {
    if (member.local != nullptr) locals.push_back(const_cast<Local*>(member.local));
  }
  return locals;
}

bool works_in_place(const VectorInstruction& instruction) {
  return std::holds_alternative<Unary>(instruction) || std::holds_alternative<Binary>(instruction) ||
         std::holds_alternative<Select>(instruction);
}

std::string to_string(const VectorInstruction& instruction) {
  const Parts parts = take_apart(instruction);
  std::vector<std::string> operands;
  if (parts.destination != nullptr) operands.push_back(to_string(*parts.destination));
  for (const Member& member : members_of(parts))
    operands.push_back(member.local != nullptr ? to_string(*member.local) : ir::to_string(*member.scalar));
  if (parts.source != nullptr) operands.push_back(to_string(*parts.source));
  const std::string shape = parts.runs != nullptr ? shape_of(*parts.runs) : parts.shape;
  return fmt::format("{} {} [{}]", parts.name, fmt::join(operands, ", "), shape);
}

}  // namespace microtile::ascend
