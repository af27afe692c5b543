#include <algorithm>

#include "targets/ascend/emit/pto.hpp"

namespace microtile::ascend {
namespace {

int whole_blocks(int count, DType dtype) { return static_cast<int>(round_up(count, block_length(dtype))); }

/// The template argument that asks for all the precision.
std::string precise(std::string_view function, std::string_view algorithm) {
  return fmt::format("{}<{}Algorithm::HIGH_PRECISION>", function, algorithm);
}

}  // namespace

std::string PtoWriter::flat(const Local& at, int count) {
  return tile(at, {"mt::VecTile", type(at.dtype), 1, whole_blocks(count, at.dtype), 1, count});
}

std::string PtoWriter::flat(const Operand& operand, int count) {
  const auto* local = std::get_if<Local>(&operand);
  return local != nullptr ? flat(*local, count) : out_.text(std::get<Expr>(operand));
}

std::string PtoWriter::mask(const Local& at, int count) { return flat(at, (count + 7) / 8); }

std::string PtoWriter::vector(const Local& at, Per per, int rows, int columns) {
  if (per == Per::column) return flat(at, columns);
  return tile(at, {"mt::ColumnTile", type(at.dtype), whole_blocks(rows, at.dtype), 1, rows, 1});
}

std::pair<std::string, std::string> PtoWriter::element(const Local& at) {
  const int count = at.area->bytes * 8 / info(at.dtype).bits;
  return {flat(Local{at.area, at.dtype}, count), out_.text(in_elements(at.offset, at.dtype))};
}

void PtoWriter::call(const LoadRows& load) {
  const Runs& runs = load.runs;
  const Expr rows = out_.define("rows", runs.rows);
  const Expr bytes = out_.define("bytes", runs.bytes);
  invoke("TLOAD", {tile(load.dst, {"mt::PaddedTile", "uint8_t", runs.most_rows, runs.ub_pitch, rows, bytes}),
                   matrix("NdMatrix", load.src.as(DType::uint8), rows, bytes,
                          runs.most_rows > 1 ? runs.global_pitch : bytes)});
  report(load.src.array->name + " to UB", "TLOAD");
}

void PtoWriter::call(const StoreRows& store) {
  const Runs& runs = store.runs;
  const DType dtype = store.adds ? store.dst.dtype : DType::uint8;
  const Expr rows = out_.define("rows", runs.rows);
  const Expr columns = out_.define("columns", in_elements(runs.bytes, dtype));
  const int pitch = runs.ub_pitch * 8 / info(dtype).bits;
  const std::string src = tile(store.src, {"mt::VecTile", type(dtype), runs.most_rows, pitch, rows, columns});
  const std::string dst = matrix("NdMatrix", store.dst.as(dtype), rows, columns,
                                 runs.most_rows > 1 ? runs.global_pitch : runs.bytes);
  invoke(store.adds ? fmt::format("TSTORE<decltype({}), decltype({}), AtomicType::AtomicAdd>", src, dst)
                    : "TSTORE",
         {dst, src});
  report("UB to " + store.dst.array->name, "TSTORE");
}

void PtoWriter::call(const MoveRows& move) {
  const auto rows = [&](const Local& at, int pitch) {
    return tile(at,
                {"mt::VecTile", "uint8_t", move.rows, std::max(pitch, move.bytes), move.rows, move.bytes});
  };
  invoke("TMOV", {rows(move.dst, move.dst_pitch), rows(move.src, move.src_pitch)});
}

void PtoWriter::call(const Splat& splat) {
  invoke("TEXPANDS", {flat(splat.dst, splat.count), out_.text(splat.value)});
}

void PtoWriter::call(const Iota& iota) {
  // With a scratch tile, which it never touches, TCI runs on V.
  out_.line("TCI<decltype({0}), decltype({0}), int32_t, 0>({0}, 0, {0});", flat(iota.dst, iota.count));
}

void PtoWriter::call(const Unary& unary) {
  std::string function(choose(unary.kind, {"TABS", "TEXP", "TLOG", "TSQRT", "TNOT"}));
  if (const std::string_view algorithm = choose(unary.kind, {"", "Exp", "Log", "Sqrt", ""});
      !algorithm.empty())
    function = precise(function, algorithm);
  invoke(function, {flat(unary.dst, unary.count), flat(unary.src, unary.count)});
}

void PtoWriter::call(const Binary& binary) {
  std::string function(
      choose(binary.kind, {"TADD", "TSUB", "TMUL", "TDIV", "TMIN", "TMAX", "TAND", "TOR", "TSHL", "TSHR"}));
  if (std::holds_alternative<Expr>(binary.b)) function += "S";
  if (binary.kind == Binary::Kind::div && binary.dst.dtype == DType::float32)
    function = precise(function, "Div");
  invoke(function,
         {flat(binary.dst, binary.count), flat(binary.a, binary.count), flat(binary.b, binary.count)});
}

void PtoWriter::call(const Convert& convert) {
  // For a real result CTRL decides, and the vendor's CPU simulator would clamp infinity and NaN under ON.
  invoke("TCVT", {flat(convert.dst, convert.count), flat(convert.src, convert.count),
                  fmt::format("RoundMode::{}", vendor_name(convert.rounding)),
                  is_integer(convert.dst.dtype) ? "SaturationMode::ON" : "SaturationMode::OFF"});
}

void PtoWriter::call(const Compare& compare) {
  invoke(std::holds_alternative<Expr>(compare.b) ? "TCMPS" : "TCMP",
         {mask(compare.dst, compare.count), flat(compare.a, compare.count), flat(compare.b, compare.count),
          fmt::format("CmpMode::{}", vendor_name(compare.kind))});
}

void PtoWriter::call(const Select& select) {
  // The mask also stands for the scratch tile, which neither call touches.
  if (const auto* scalar = std::get_if<Expr>(&select.b)) {
    const std::string bits = mask(select.mask, select.count);
    return invoke("TSELS", {flat(select.dst, select.count), bits, flat(select.a, select.count), bits,
                            out_.text(*scalar)});
  }
  // Past one register of bytes, TSEL steps through the mask at half the pace.
  const int longest = select.dst.dtype == DType::uint8 ? kMaskBits : select.count;
  const auto select_from = [&](const Expr& first, int count) {
    const std::string bits = mask(select.mask + quotient(first, 8), count);
    invoke("TSEL", {flat(select.dst + first, count), bits, flat(select.a + first, count),
                    flat(std::get<Local>(select.b) + first, count), bits});
  };
  const int pieces = select.count / longest;
  if (pieces > 0)
    out_.repeat("piece", pieces, [&](const Expr& piece) { select_from(piece * longest, longest); });
  if (select.count % longest != 0) select_from(pieces * longest, select.count % longest);
}

void PtoWriter::call(const Broadcast& broadcast) {
  invoke(choose(broadcast.per, {"TROWEXPAND", "TCOLEXPAND"}),
         {tile(broadcast.dst, {"mt::VecTile", type(broadcast.dst.dtype), broadcast.rows, broadcast.columns}),
          vector(broadcast.src, broadcast.per, broadcast.rows, broadcast.columns)});
}

void PtoWriter::call(const Fold& fold) {
  // The vendor's CPU simulator wants as many rows as the result has room for.
  const int rows = fold.per == Per::row ? whole_blocks(fold.rows, fold.src.dtype) : fold.rows;
  const View dense{"mt::VecTile", type(fold.src.dtype), rows, fold.columns, fold.rows, fold.columns};
  const std::string function =
      fmt::format("T{}{}", choose(fold.per, {"ROW", "COL"}), choose(fold.kind, {"SUM", "MIN", "MAX"}));
  const std::string dst = vector(fold.dst, fold.per, fold.rows, fold.columns);
  if (fold.per == Per::column) return invoke(function, {dst, tile(fold.src, dense)});
  invoke(function, {dst, tile(fold.src, dense), tile(fold.scratch, dense)});
}

void PtoWriter::call(const Gather& gather) {
  // The indices also stand for the scratch tile, which it never touches.
  const std::string indices = flat(gather.indices, gather.count);
  invoke("TGATHER",
         {flat(gather.dst, gather.count), flat(gather.table, gather.table_count), indices, indices});
}

void PtoWriter::call(const Quantize& quantize) {
  const bool is_fp4 = quantize.dst.dtype == DType::e2m1;
  const char* algorithm = is_fp4 ? "OcpMxFp4E2M1" : "OcpMxFp8E4M3";
  const int blocks = quantize.count / kScaleBlock;
  const std::string saved = unit_.names.local("ctrl");
  out_.line("const int64_t {} = get_ctrl();  // TQUANT overwrites it.", saved);
  invoke(fmt::format("TQUANT<1, MxQuantAlg::{}>", algorithm),
         {flat(is_fp4 ? quantize.dst : quantize.dst.as(DType::int8), quantize.count),
          flat(quantize.src, quantize.count), "&" + flat(quantize.scales, blocks),
          "&" + flat(quantize.peaks, blocks), "&" + flat(quantize.multipliers, blocks)});
  out_.line("set_ctrl({});", saved);
  report(fmt::format("{} to {} and scales", name(quantize.src.dtype), name(quantize.dst.dtype)), "TQUANT");
}

void PtoWriter::call(const ReadScalar& read) {
  const auto [area, index] = element(read.src);
  out_.line("const {} {} = {}.GetValue({});", scalar_type(read.variable.dtype()),
            unit_.names.of(read.variable), area, index);
}

void PtoWriter::call(const WriteScalar& write) {
  const auto [area, index] = element(write.dst);
  invoke(area + ".SetValue", {index, out_.text(write.value)});
}

void PtoWriter::call(const AtomicMax& update) {
  invoke("atomicMax", {pointer_to(update.dst), out_.text(update.value)});
}

}  // namespace microtile::ascend
