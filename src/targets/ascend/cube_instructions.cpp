#include "targets/ascend/cube_instructions.hpp"

#include <fmt/format.h>

#include "ir/kernel.hpp"
#include "ir/printer.hpp"

namespace microtile::ascend {
namespace {

using ir::to_string;

struct StoreMode {
  DType sums;
  DType result;
  /// Empty if there is none.
  std::string_view plain;
  std::string_view with_words;
};

constexpr auto kStoreModes = std::to_array<StoreMode>({
    {DType::float32, DType::float32, "NoQuant", "VQF322F32_PRE"},
    {DType::float32, DType::float16, "F322F16", "VQF322F16_PRE"},
    {DType::float32, DType::bfloat16, "F322BF16", "VQF322BF16_PRE"},
    {DType::float32, DType::e4m3, "", "VQF322FP8_PRE"},
    {DType::float32, DType::int8, "", "VQF322B8_PRE"},
    {DType::float32, DType::uint8, "", "VQF322B8_PRE"},
    {DType::int32, DType::int32, "NoQuant", ""},
    {DType::int32, DType::float16, "", "VDEQF16"},
    {DType::int32, DType::bfloat16, "", "VQS322BF16_PRE"},
    {DType::int32, DType::int8, "", "VREQ8"},
    {DType::int32, DType::uint8, "", "VREQ8"},
});

std::string text(const Fractals& matrix) {
  return fmt::format("{} {}[{}, {}]", ascend::to_string(matrix.at), name(matrix.at.dtype), matrix.rows,
                     matrix.columns);
}

std::string text(const LoadFractals& load) {
  return fmt::format("{} {} -> {}: count={} rows={} columns={} line_pitch={} matrix_pitch={}",
                     load.order == LoadFractals::Order::nd ? "nd2nz" : "dn2nz", ascend::to_string(load.src),
                     text(load.dst), to_string(load.count), to_string(load.rows), to_string(load.columns),
                     to_string(load.line_pitch), to_string(load.matrix_pitch));
}

std::string text(const ZeroTails& zero) {
  return fmt::format("zero_tails {}: rows={} columns={}", text(zero.tile), to_string(zero.rows),
                     to_string(zero.columns));
}

std::string text(const LoadOperand& load) {
  std::string line =
      fmt::format("extract{} {} -> {}: row={} column={}", load.transposes ? "_transposed" : "",
                  text(load.src), text(load.dst), to_string(load.first_row), to_string(load.first_column));
  if (load.scales) {
    line += fmt::format(", scales {}: line={} pair={}", text(load.scales->pairs),
                        to_string(load.scales->first_line), to_string(load.scales->first_pair));
  }
  return line;
}

std::string text(const Multiply& product) {
  return fmt::format("{} {}, {} -> {}: clears={}", product.is_scaled ? "mad_mx" : "mad", text(product.a),
                     text(product.b), text(product.acc), to_string(product.clears));
}

std::string text(const StoreSums& store) {
  constexpr auto kOrders = std::to_array<std::string_view>({"nz2nd", "nz2dn", "nz2nz"});
  std::string line = fmt::format(
      "{} {} -> {} {}: rows={} columns={} pitch={} mode={}",
      kOrders.at(static_cast<std::size_t>(store.order)), text(store.src),
      std::visit([](const auto& dst) { return ascend::to_string(dst); }, store.dst), name(store.result()),
      to_string(store.rows), to_string(store.columns), to_string(store.pitch), store.mode());
  if (store.words) {
    line += fmt::format(" words={} through {}", ascend::to_string(store.words->in_l1),
                        ascend::to_string(store.words->in_fb));
  }
  return line + (store.relu ? " relu" : "") + (store.adds ? " atomic_add" : "");
}

std::string text(const MoveBursts& move) {
  return fmt::format("bursts {} -> {}: count={} blocks={} src_gap={} dst_gap={}", ascend::to_string(move.src),
                     ascend::to_string(move.dst), move.count, move.blocks, move.src_gap, move.dst_gap);
}

}  // namespace

std::array<Fill, 2> ZeroTails::fills() const {
  const int width = kBlockBytes * 8 / info(tile.at.dtype).bits;
  const Expr groups = (columns + (width - 1)) / width;
  return {
      Fill{tile.at + rows * kBlockBytes, groups, tile.rows - rows, rows},
      Fill{tile.at + groups * (tile.rows * kBlockBytes), 1, (tile.columns / width - groups) * tile.rows, 0}};
}

std::optional<std::string_view> store_mode(DType sums, DType result, bool with_words) {
  for (const StoreMode& row : kStoreModes) {
    const std::string_view mode = with_words ? row.with_words : row.plain;
    if (row.sums == sums && row.result == result && !mode.empty()) return mode;
  }
  return std::nullopt;
}

DType StoreSums::result() const {
  return std::visit([](const auto& place) { return place.dtype; }, dst);
}

std::string_view StoreSums::mode() const {
  return store_mode(src.at.dtype, result(), words.has_value()).value();
}

Effects effects_of(const CubeInstruction& instruction) {
  return std::visit(
      ir::Overloaded{
          [](const LoadFractals& load) {
            return Effects{{Core::cube, Pipe::mte2}, {}, {load.dst.at.area}, load.src.array};
          },
          [](const ZeroTails& zero) {
            return Effects{{Core::cube, Pipe::mte2}, {}, {zero.tile.at.area}};
          },
          [](const LoadOperand& load) {
            Effects effects{{Core::cube, Pipe::mte1}, {load.src.at.area}, {load.dst.at.area}};
            if (load.scales) effects.reads.push_back(load.scales->pairs.at.area);
            return effects;
          },
          [](const Multiply& product) {
            return Effects{
                {Core::cube, Pipe::m}, {product.a.at.area, product.b.at.area}, {product.acc.at.area}};
          },
          [](const StoreSums& store) {
            Effects effects{{Core::cube, Pipe::fix}, {store.src.at.area}};
            if (const auto* global = std::get_if<Global>(&store.dst)) effects.array_written = global->array;
            if (const auto* local = std::get_if<Local>(&store.dst)) effects.writes.push_back(local->area);
            if (store.words) {
              effects.reads.push_back(store.words->in_l1.area);
              effects.writes.push_back(store.words->in_fb.area);
            }
            return effects;
          },
          [](const MoveBursts& move) {
            const bool leaves_ub = move.src.area->memory == Memory::ub;
            return Effects{leaves_ub ? Agent{Core::vector, Pipe::mte3} : Agent{Core::cube, Pipe::mte1},
                           {move.src.area},
                           {move.dst.area}};
          }},
      instruction);
}

std::string to_string(const CubeInstruction& instruction) {
  return std::visit([](const auto& node) { return text(node); }, instruction);
}

}  // namespace microtile::ascend
