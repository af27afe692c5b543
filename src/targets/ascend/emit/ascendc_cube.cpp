#include <fmt/ranges.h>

#include "targets/ascend/emit/ascendc.hpp"

namespace microtile::ascend {
namespace {

constexpr std::int64_t kLongestLoadPitch = (std::int64_t{1} << 40) - 1;
constexpr std::int64_t kLongestStorePitch = UINT32_MAX;

Expr truth(bool value) { return ir::constant(DType::boolean, value ? 1 : 0); }

}  // namespace

void AscendCWriter::call(const LoadFractals& load) {
  const DType dtype = load.dst.at.dtype;
  const bool is_nd = load.order == LoadFractals::Order::nd;
  const bool is_batch = !ir::is_constant(load.count, 1);
  limit(load.line_pitch, kLongestLoadPitch);
  if (is_batch) limit(load.matrix_pitch, kLongestLoadPitch);
  in_own_block([&] {
    declare(is_nd ? "Nd2NzParams" : "Dn2NzParams", "params",
            {{is_nd ? "ndNum" : "dnNum", load.count},
             {"nValue", load.rows},
             {"dValue", load.columns},
             {is_nd ? "srcNdMatrixStride" : "srcDnMatrixStride",
              is_batch ? in_elements(load.matrix_pitch, dtype) : 0},
             {"srcDValue", in_elements(load.line_pitch, dtype)},
             {"dstNzC0Stride", load.dst.rows},
             {"dstNzNStride", 1},
             {"dstNzMatrixStride", is_batch ? load.dst.rows * load.dst.columns : 0}});
    const std::string dst = tensor(load.dst.at);
    out_.line("DataCopy({}, {}, params);", dst, tensor(load.src.as(dtype)));
  });
  report(load, "DataCopy");
}

void AscendCWriter::call(const ZeroTails& zero) {
  const ZeroTails named{zero.tile, zero.holds_scales, out_.define("rows", zero.rows),
                        out_.define("columns", zero.columns)};
  for (const Fill& fill : named.fills()) {
    out_.when(fill.repeat > 0 && fill.blocks > 0, [&] {
      const std::vector<std::string> sizes{out_.text(fill.repeat), out_.text(fill.blocks),
                                           out_.text(fill.gap)};
      invoke("Fill", {fill.dst.as(DType::uint16)},
             fmt::format(", InitConstValueParams<uint16_t>({}, 0)", fmt::join(sizes, ", ")));
      report(zero, "Fill");
    });
  }
}

void AscendCWriter::call(const LoadOperand& load) {
  const int width = block_length(load.dst.at.dtype);
  // The window, as it lies in L1.
  const int rows = load.transposes ? load.dst.columns : load.dst.rows;
  const int columns = load.transposes ? load.dst.rows : load.dst.columns;
  in_own_block([&] {
    declare("LoadData2DParamsV2", "params",
            {{"mStartPosition", quotient(load.first_row, kFractalRows)},
             {"kStartPosition", quotient(load.first_column, width)},
             {"mStep", rows / kFractalRows},
             {"kStep", columns / width},
             {"srcStride", load.src.rows / kFractalRows},
             {"dstStride", load.dst.rows / kFractalRows},
             {"ifTranspose", truth(load.transposes)}});
    const std::string dst = tensor(load.dst.at);
    const std::string src = tensor(load.src.at);
    if (!load.scales) return out_.line("LoadData({}, {}, params);", dst, src);
    const int pairs = load.dst.columns / (2 * kScaleBlock);
    declare("LoadData2DMxParams", "mx_params",
            {{"xStartPosition", quotient(load.scales->first_line, kFractalRows)},
             {"yStartPosition", load.scales->first_pair},
             {"xStep", load.dst.rows / kFractalRows},
             {"yStep", pairs},
             {"srcStride", load.scales->pairs.rows},
             {"dstStride", pairs}});
    out_.line("LoadData({}, {}, {}, params, mx_params);", dst, src,
              tensor(load.scales->pairs.at.as(DType::e8m0)));
  });
  report(load, "LoadData");
}

void AscendCWriter::call(const Multiply& product) {
  const char* function = product.is_scaled ? "MmadMx" : "Mmad";
  in_own_block([&] {
    declare("MmadParams", "params",
            {{"m", product.a.rows},
             {"n", product.b.rows},
             {"k", product.a.columns},
             {"cmatrixInitVal", product.clears},
             {"disableGemv", truth(true)}});
    const std::string acc = tensor(product.acc.at);
    const std::string a = tensor(product.a.at);
    out_.line("{}({}, {}, {}, params);", function, acc, a, tensor(product.b.at));
  });
  report(product, function);
}

void AscendCWriter::call(const StoreSums& store) {
  const DType result = store.result();
  const bool is_global = std::holds_alternative<Global>(store.dst);
  const std::string_view layout = choose(store.order, {"ROW_MAJOR", "COLUMN_MAJOR", "NZ"});
  const std::string settings = is_global ? fmt::format("CFG_{}", layout)
                                         : config("FixpipeConfig", "kToUb", "CO2Layout::ROW_MAJOR, true");
  // Rows in UB are whole blocks.
  const int step = is_global ? 1 : block_length(result);
  limit(store.pitch, kLongestStorePitch);
  in_own_block([&] {
    declare(fmt::format("FixpipeParamsArch3510<CO2Layout::{}>", layout), "params",
            {{"nSize", (store.columns + (step - 1)) / step * step},
             {"mSize", store.rows},
             {"srcStride", store.src.rows},
             {"dstStride", in_elements(store.pitch, result)}});
    out_.line("params.quantPre = QuantMode_t::{};", store.mode());
    if (store.relu) out_.line("params.reluEn = true;");
    if (splits_channels(store)) out_.line("params.isChannelSplit = true;");
    if (store.order == StoreSums::Order::dn) out_.line("params.params.srcNzC0Stride = 1;");
    std::string operands = std::visit([this](const auto& dst) { return tensor(dst); }, store.dst);
    operands += ", " + tensor(store.src.at);
    if (store.words) {
      const std::string words = unit_.names.local("words");
      out_.line("LocalTensor<uint64_t> {}(TPosition::A1, {}, {});", words,
                out_.text(address_of(store.words->in_l1)), round_up(store.words->count, kFractalRows));
      operands += ", " + words;
    }
    adding(store.adds ? std::optional(result) : std::nullopt, [&] {
      out_.line("Fixpipe<{}, {}, {}>({}, params);", type(result), type(store.src.at.dtype), settings,
                operands);
    });
  });
  report(store, "Fixpipe");
}

void AscendCWriter::call(const MoveBursts& move) {
  const char* function = move.src.area->memory == Memory::ub ? "DataCopy" : "DataCopyL1ToUB";
  const std::string dst = tensor(move.dst.as(DType::uint8));
  out_.line("{}({}, {}, DataCopyParams({}, {}, {}, {}));", function, dst, tensor(move.src.as(DType::uint8)),
            move.count, move.blocks, move.src_gap, move.dst_gap);
  report(move, function);
}

}  // namespace microtile::ascend
