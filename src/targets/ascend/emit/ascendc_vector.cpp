#include <algorithm>
#include <stdexcept>

#include "targets/ascend/emit/ascendc.hpp"

namespace microtile::ascend {
namespace {

constexpr std::int64_t kLongestPitch = std::int64_t{1} << 39;

/// The same, with the counts as constants or variables.
Runs named(Source& out, Runs runs) {
  runs.rows = out.define("rows", runs.rows);
  runs.bytes = out.define("bytes", runs.bytes);
  return runs;
}

Expr ub_gap(const Runs& runs) {
  return runs.ub_pitch / kBlockBytes - (runs.bytes + (kBlockBytes - 1)) / kBlockBytes;
}

Expr global_gap(const Runs& runs) { return runs.most_rows == 1 ? 0 : runs.global_pitch - runs.bytes; }

}  // namespace

void AscendCWriter::call(const LoadRows& load) {
  if (load.runs.most_rows > 1) limit(load.runs.global_pitch, kLongestPitch);
  in_own_block([&] {
    const Runs runs = named(out_, load.runs);
    declare("DataCopyExtParams", "params",
            {{"blockCount", runs.rows},
             {"blockLen", runs.bytes},
             {"srcStride", global_gap(runs)},
             {"dstStride", ub_gap(runs)}});
    const std::string padding = out_.text((kBlockBytes - runs.bytes % kBlockBytes) % kBlockBytes);
    const std::string dst = tensor(load.dst.as(DType::uint8));
    out_.line("DataCopyPad({}, {}, params, DataCopyPadExtParams<uint8_t>(true, 0, {}, 0));", dst,
              tensor(load.src.as(DType::uint8)), padding);
  });
  report(load.src.array->name + " to UB", "DataCopyPad");
}

void AscendCWriter::call(const StoreRows& store) {
  const DType dtype = store.adds ? store.dst.dtype : DType::uint8;
  if (store.runs.most_rows > 1) limit(store.runs.global_pitch, kLongestPitch);
  in_own_block([&] {
    const Runs runs = named(out_, store.runs);
    // The pitch of a single row may be anything.
    declare("DataCopyExtParams", "params",
            {{"blockCount", runs.rows},
             {"blockLen", runs.bytes},
             {"srcStride", ub_gap(runs)},
             {"dstStride", if_then_else(runs.rows > 1, global_gap(runs), 0)}});
    const std::string dst = tensor(store.dst.as(dtype));
    const std::string src = tensor(store.src.as(dtype));
    adding(store.adds ? std::optional(dtype) : std::nullopt,
           [&] { out_.line("DataCopyPad({}, {}, params);", dst, src); });
  });
  report("UB to " + store.dst.array->name, "DataCopyPad");
}

void AscendCWriter::call(const MoveRows& move) {
  const auto gap = [&](int pitch) { return std::max(pitch - move.bytes, 0) / kBlockBytes; };
  const std::string dst = tensor(move.dst.as(DType::uint8));
  out_.line("DataCopy({}, {}, DataCopyParams({}, {}, {}, {}));", dst, tensor(move.src.as(DType::uint8)),
            move.rows, move.bytes / kBlockBytes, gap(move.src_pitch), gap(move.dst_pitch));
}

void AscendCWriter::call(const Splat& splat) { invoke("Duplicate", {splat.dst, splat.value, splat.count}); }

void AscendCWriter::call(const Iota& iota) { invoke("CreateVecIndex", {iota.dst, 0, iota.count}); }

void AscendCWriter::call(const Unary& unary) {
  std::string function(choose(unary.kind, {"Abs", "Exp", "Ln", "Sqrt", "Not"}));
  if (unary.kind != Unary::Kind::abs && unary.kind != Unary::Kind::bit_not)
    function = precise(function, unary.kind == Unary::Kind::sqrt ? 0 : 1);
  invoke(function, {unary.dst, unary.src, unary.count});
}

void AscendCWriter::call(const Binary& binary) {
  using Kind = Binary::Kind;
  std::string function(choose(
      binary.kind, {"Add", "Sub", "Mul", "Div", "Min", "Max", "And", "Or", "ShiftLeft", "ShiftRight"}));
  Operand b = binary.b;
  if (binary.kind == Kind::shift_left || binary.kind == Kind::shift_right) {
    if (auto* amounts = std::get_if<Local>(&b)) amounts->dtype = DType::int32;
  } else if (std::holds_alternative<Expr>(b)) {
    function += "s";
  } else if (binary.kind == Kind::div && binary.dst.dtype == DType::float32) {
    function = precise(function, 0);
  }
  invoke(function, {binary.dst, binary.a, b, binary.count});
}

void AscendCWriter::call(const Convert& convert) {
  invoke("Cast", {convert.dst, convert.src},
         fmt::format(", RoundMode::{}, {}", vendor_name(convert.rounding), convert.count));
}

void AscendCWriter::call(const Compare& compare) {
  invoke(std::holds_alternative<Expr>(compare.b) ? "Compares" : "Compare",
         {compare.dst, compare.a, compare.b},
         fmt::format(", CMPMODE::{}, {}", vendor_name(compare.kind), compare.count));
}

void AscendCWriter::call(const Select& select) {
  invoke("Select", {select.dst, select.mask, select.a, select.b},
         fmt::format(", SELMODE::VSEL_TENSOR_{}_MODE, {}",
                     std::holds_alternative<Expr>(select.b) ? "SCALAR" : "TENSOR", select.count));
}

void AscendCWriter::call(const Broadcast& broadcast) {
  const bool is_per_row = broadcast.per == Per::row;
  const std::string dst_shape = shape(broadcast.rows, broadcast.columns);
  const std::string src_shape = is_per_row ? shape(broadcast.rows, 1) : shape(1, broadcast.columns);
  invoke(fmt::format("Broadcast<{}, 2, {}>", type(broadcast.dst.dtype), is_per_row ? 1 : 0),
         {broadcast.dst, broadcast.src}, fmt::format(", {}, {}", dst_shape, src_shape));
}

void AscendCWriter::call(const Fold& fold) {
  invoke(fmt::format("Reduce{}<{}, Pattern::Reduce::{}>", choose(fold.kind, {"Sum", "Min", "Max"}),
                     type(fold.dst.dtype), choose(fold.per, {"AR", "RA"})),
         {fold.dst, fold.src, fold.scratch}, fmt::format(", {}, true", shape(fold.rows, fold.columns)));
}

void AscendCWriter::call(const Gather& gather) {
  invoke("Gather", {gather.dst, gather.table, gather.indices, 0, gather.count});
}

void AscendCWriter::call(const Quantize& /*quantize*/) { throw std::logic_error("only PTO has TQUANT"); }

void AscendCWriter::call(const ReadScalar& read) {
  const std::string index = out_.text(in_elements(offset_of(read.src), read.src.dtype));
  out_.line("const {} {} = {}.GetValue({});", scalar_type(read.variable.dtype()),
            unit_.names.of(read.variable), whole(read.src), index);
}

void AscendCWriter::call(const WriteScalar& write) {
  invoke(whole(write.dst) + ".SetValue", {in_elements(offset_of(write.dst), write.dst.dtype), write.value});
}

void AscendCWriter::call(const AtomicMax& update) {
  const std::string pointer = pointer_to(update.dst);
  out_.line("AtomicMax({}, {});", pointer, out_.text(update.value));
}

}  // namespace microtile::ascend
