#include <stdexcept>

#include "targets/ascend/emit/pto.hpp"

namespace microtile::ascend {
namespace {

constexpr std::int64_t kLongestStorePitch = UINT32_MAX;

int constant_of(const Expr& size) {
  const auto value = ir::as_constant(size);
  if (!value) throw std::logic_error("sums reach UB in rows of constant count and pitch");
  return static_cast<int>(*value);
}

/// Of the builtins that switch atomic additions on.
std::string_view atomic_suffix(DType dtype) {
  switch (dtype) {
    case DType::float32: return "f32";
    case DType::float16: return "f16";
    case DType::bfloat16: return "bf16";
    case DType::int32: return "s32";
    case DType::int8: return "s8";
    default: throw std::logic_error("no transfer adds that type");
  }
}

}  // namespace

std::string PtoWriter::loaded(const Fractals& matrix, const Expr& rows, const Expr& columns) {
  const bool is_paired = matrix.at.dtype == DType::uint8 && nibbles_.contains(matrix.at.area.get());
  const int per_byte = is_paired ? 2 : 1;
  return tile(matrix.at, {"mt::NzTile", type(is_paired ? DType::e2m1 : matrix.at.dtype), matrix.rows,
                          matrix.columns * per_byte, rows, columns * per_byte});
}

void PtoWriter::call(const LoadFractals& load) {
  const bool is_nd = load.order == LoadFractals::Order::nd;
  const bool holds_nibbles =
      load.src.array->type == DType::e2m1 && is_nd && load.dst.at.dtype == DType::uint8;
  if (holds_nibbles) nibbles_.insert(load.dst.at.area.get());
  if (!is_nd) nibbles_.erase(load.dst.at.area.get());
  const Expr rows = out_.define("rows", load.rows);
  const Expr columns = out_.define("columns", load.columns);
  // TLOAD takes one matrix.
  out_.repeat("matrix", load.count, [&](const Expr& index) {
    const Global src = load.src + load.matrix_pitch * index;
    Fractals dst = load.dst;
    dst.at = dst.at + index * dst.bytes();
    if (load.holds_scales) {
      const Global scales = src.as(DType::e8m0);
      invoke("TLOAD",
             {tile(dst.at, {"mt::ZzTile", type(DType::e8m0), dst.columns, 2 * dst.rows, columns, rows * 2}),
              is_nd ? matrix("MxTurnedMatrix", scales, rows, columns, load.line_pitch)
                    : matrix("MxMatrix", scales, columns, rows, load.line_pitch)});
    } else if (dst.at.dtype == DType::uint8 && nibbles_.contains(dst.at.area.get())) {
      invoke("TLOAD", {loaded(dst, rows, columns),
                       matrix("NdMatrix", src.as(DType::e2m1), rows, columns * 2, load.line_pitch)});
    } else {
      invoke("TLOAD",
             {loaded(dst, rows, columns),
              matrix(is_nd ? "NdMatrix" : "DnMatrix", src.as(dst.at.dtype), rows, columns, load.line_pitch)});
    }
  });
  report(load, "TLOAD");
}

void PtoWriter::call(const ZeroTails& zero) {
  const Expr rows = out_.define("rows", zero.rows);
  const Expr columns = out_.define("columns", zero.columns);
  if (!zero.holds_scales) {
    // Without a column, TFILLPAD would fill below the rows zero times.
    const Expr filled_rows = columns->range.low > 0 ? rows : if_then_else(columns > 0, rows, zero.tile.rows);
    const std::string valid = loaded(zero.tile, filled_rows, columns);
    invoke("TFILLPAD", {valid, valid});
    return report(zero, "TFILLPAD");
  }
  // TFILLPAD takes no tile of scales.
  for (const Fill& fill : ZeroTails{zero.tile, true, rows, columns}.fills()) {
    out_.when(fill.repeat > 0 && fill.blocks > 0, [&] {
      const std::string repeat = out_.text(fill.repeat);
      const std::string blocks = out_.text(fill.blocks);
      invoke("create_cbuf_matrix",
             {pointer(fill.dst, "uint16_t"),
              fmt::format("mt::fill_shape({}, {}, {})", repeat, blocks, out_.text(fill.gap)), "0"});
      report(zero, "create_cbuf_matrix");
    });
  }
}

std::string PtoWriter::operand(const Fractals& matrix) {
  const std::string element = type(matrix.at.dtype);
  if (matrix.at.area->memory == Memory::l0a)
    return tile(matrix.at, {"TileLeft", element, matrix.rows, matrix.columns});
  return tile(matrix.at, {"TileRight", element, matrix.columns, matrix.rows});
}

std::string PtoWriter::operand_scales(const Fractals& matrix) {
  const std::string element = type(DType::e8m0);
  const int blocks = matrix.columns / kScaleBlock;
  if (matrix.at.area->memory == Memory::l0a)
    return tile(matrix.at, {"TileLeftScale", element, matrix.rows, blocks});
  return tile(matrix.at, {"TileRightScale", element, blocks, matrix.rows});
}

void PtoWriter::call(const LoadOperand& load) {
  // PTO sees A as M by K and B as K by N. Where the matrix in L1 lies the other way, its transpose is the
  // tile.
  const bool is_b = load.dst.at.area->memory == Memory::l0b;
  const auto extract = [&](const std::string& dst, const Local& at, View src, bool turns, Expr row,
                           Expr column) {
    if (turns) {
      std::swap(src.rows, src.columns);
      std::swap(row, column);
    }
    invoke("TEXTRACT", {dst, tile(at, src), out_.text(row), out_.text(column)});
  };
  const Fractals& src = load.src;
  const bool turns = is_b != load.transposes;
  extract(operand(load.dst), src.at,
          {turns ? "mt::ZnTile" : "mt::NzTile", type(src.at.dtype), src.rows, src.columns}, turns,
          load.first_row, load.first_column);
  if (load.scales) {
    const Fractals& pairs = load.scales->pairs;
    extract(operand_scales(load.dst), pairs.at,
            {is_b ? "mt::NnTile" : "mt::ZzTile", type(DType::e8m0), pairs.columns, 2 * pairs.rows}, is_b,
            load.scales->first_line, load.scales->first_pair * 2);
  }
  report(load, "TEXTRACT");
}

void PtoWriter::call(const Multiply& product) {
  const std::string acc =
      tile(product.acc.at, {"TileAcc", type(product.acc.at.dtype), product.acc.rows, product.acc.columns});
  std::string operands;
  for (const Fractals* matrix : {&product.a, &product.b}) {
    operands += ", " + operand(*matrix);
    if (product.is_scaled) operands += ", " + operand_scales(*matrix);
  }
  const char* function = product.is_scaled ? "TMATMUL_MX" : "TMATMUL";
  const auto start = [&] { out_.line("{}({}{});", function, acc, operands); };
  const auto add = [&] {
    out_.line("{0}({1}, {1}{2});", product.is_scaled ? function : "TMATMUL_ACC", acc, operands);
  };
  if (const auto clears = ir::as_constant(product.clears)) {
    *clears != 0 ? start() : add();
  } else {
    out_.when(product.clears, [&] {
      start();
      out_.reopen("else");
      add();
    });
  }
  report(product, function);
}

void PtoWriter::store_fractals(const StoreSums& store) {
  limit(store.pitch, kLongestStorePitch);
  if (store.words) out_.line("set_fpc(({}) >> 7 << 8);", address(store.words->in_fb));
  if (store.adds) {
    out_.line("set_atomic_{}();", atomic_suffix(store.result()));
    out_.line("set_atomic_add();");
  }
  const std::string rows = out_.text(store.rows);
  const std::string columns = out_.text(store.columns);
  invoke("copy_matrix_cc_to_gm",
         {pointer_to(std::get<Global>(store.dst)), pointer(store.src.at, type(store.src.at.dtype)),
          fmt::format("mt::nz_shape({}, {}, {})", rows, columns,
                      out_.text(in_elements(store.pitch, store.result()))),
          fmt::format("mt::nz_options({}, QuantMode_t::{}, {}, {})", store.src.rows, store.mode(), store.relu,
                      splits_channels(store))});
  if (store.adds) out_.line("set_atomic_none();");
  report(store, "copy_matrix_cc_to_gm");
}

void PtoWriter::call(const StoreSums& store) {
  std::string words;
  if (store.words) {
    const int count = static_cast<int>(round_up(store.words->count, kFractalRows));
    words = tile(store.words->in_fb, {"mt::ScalingWords", "uint64_t", 1, count});
    invoke("TMOV", {words, tile(store.words->in_l1, {"mt::MatWords", "uint64_t", 1, count})});
    write_barrier("FIX");
  }
  if (store.order == StoreSums::Order::nz) return store_fractals(store);

  const Expr rows = out_.define("rows", store.rows);
  const Expr columns = out_.define("columns", store.columns);
  const std::string sums = tile(
      store.src.at, {"TileAcc", type(store.src.at.dtype), store.src.rows, store.src.columns, rows, columns});
  if (const auto* local = std::get_if<Local>(&store.dst)) {
    // With a dynamic count of rows, TMOV would take that for the source's pitch.
    const int pitch = constant_of(in_elements(store.pitch, local->dtype));
    invoke(
        "TMOV",
        {tile(*local, {"mt::VecTile", type(local->dtype), constant_of(rows), pitch, rows, columns}), sums});
    return report(store, "TMOV");
  }
  const auto& global = std::get<Global>(store.dst);
  const std::string dst = store.order == StoreSums::Order::nd
                              ? matrix("NdMatrix", global, rows, columns, store.pitch)
                              : matrix("TurnedMatrix", global, columns, rows, store.pitch);
  const char* function = store.words ? "TSTORE_FP" : "TSTORE";
  std::string options;
  if (store.adds || store.relu) {
    options = fmt::format("<decltype({}), decltype({}), {}AtomicType::Atomic{}, ReluPreMode::{}Relu>", sums,
                          dst, store.words ? fmt::format("decltype({}), ", words) : "",
                          store.adds ? "Add" : "None", store.relu ? "Normal" : "No");
  }
  out_.line("{}{}({}, {}{});", function, options, dst, sums, store.words ? ", " + words : "");
  report(store, function);
}

void PtoWriter::call(const MoveBursts& move) {
  // TMOV and TINSERT take no gaps but those of whole fractal tiles, and nothing of PTO's leaves L1 for UB.
  const char* function = move.src.area->memory == Memory::ub ? "copy_ubuf_to_cbuf" : "copy_cbuf_to_ubuf";
  invoke(function, {pointer(move.dst, "void"), pointer(move.src, "void"),
                    fmt::format("0, {}, {}, {}, {}", move.count, move.blocks, move.src_gap, move.dst_gap)});
  report(move, function);
}

}  // namespace microtile::ascend
