// Copies from an array to LDS that bypass the registers. A wave's instruction fills consecutive bytes, so
// each lane works out which part of the tile belongs there, and the swizzle ends up in its source address.
#include "targets/hip/codegen/emitter.hpp"
#include "targets/simt/access.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

constexpr int kWordBytes = 4;
constexpr int kWidestLoad = 16;
constexpr int kBanks = 64;

bool is_plain_fill(const Copy& copy) {
  const Buffer& tile = copy.dst.buffer;
  return copy.src.buffer->space == Space::global && tile->space == Space::shared && !is_elaborate(copy) &&
         !copy.skips_missing_layers && tile->type == copy.src.buffer->type && !tile->type.is_scaled() &&
         is_whole_tile(copy.dst);
}

/// A tiled array is copied as it lies.
std::string tiling_obstacle(const Region& src) {
  const std::vector<AxisTiling>& tiling = src.buffer->tiling;
  const int rows = period(tiling.end()[-2]);
  const int columns = period(tiling.back());
  const bool takes_whole_tiles =
      src.shape.size() >= 2 && src.shape.end()[-2] % rows == 0 && src.shape.back() % columns == 0 &&
      known_divisor(src.origin.end()[-2]) % rows == 0 && known_divisor(src.origin.back()) % columns == 0;
  if (takes_whole_tiles) return {};
  return fmt::format("its layout is {}, and the copy does not take whole tiles of {} rows by {} scales",
                     name(src.buffer->signature.layout), rows, columns);
}

/// Why the lanes cannot load `width` bytes each.
std::string obstacle(const Copy& copy, int width) {
  const ArraySignature& array = copy.src.buffer->signature;
  const SharedLayout layout = shared_layout(copy.dst.buffer);
  const int bits = copy.dst.buffer->type.bits();
  if (array.fractal_units > 0) return "it is fractal";
  if (array.layout != ScaleLayout::row_major) {
    if (std::string problem = tiling_obstacle(copy.src); !problem.empty()) return problem;
  } else if (array.unit_axis != array.rank - 1) {
    return "its last axis is not contiguous";
  } else if (layout.row_bytes % width != 0 || bits > 8 * width ||
             known_divisor(copy.src.origin.back()) * bits / 8 % width != 0) {
    return fmt::format("the copy does not take whole words of {} bytes", width);
  }
  if (array.alignment < width || !array.whole_bytes)
    return fmt::format("its rows are not aligned to {} bytes", width);
  if (layout.bytes() % (kWaveSize * width) != 0)
    return fmt::format("the tile is not a multiple of {} bytes", kWaveSize * width);
  return {};
}

/// The edges of a tiled array cut through anything wider than a word.
int load_width(const Copy& copy) {
  const bool is_tiled = copy.src.buffer->signature.layout != ScaleLayout::row_major;
  return !is_tiled && obstacle(copy, kWidestLoad).empty() ? kWidestLoad : kWordBytes;
}

}  // namespace

SharedLayout lds_layout(const Buffer& tile) {
  SharedLayout layout = shared_layout(tile);
  layout.line_bytes = kBanks * kWordBytes;
  // The lanes that are served together read one chunk of rows 0-3 and 12-15, and its neighbour of rows 4-11.
  // With four rows in a line, they stay apart only if the swizzle counts down.
  layout.line_step = layout.line_bytes / layout.slab_bytes == 4 ? 3 : 1;
  return layout;
}

std::string direct_load_obstacle(const Copy& copy) {
  return is_plain_fill(copy) ? obstacle(copy, load_width(copy)) : "";
}

bool fits_direct_load(const Copy& copy) { return is_plain_fill(copy) && direct_load_obstacle(copy).empty(); }

int count_direct_loads(const Copy& copy, int threads) {
  return shared_layout(copy.dst.buffer).bytes() / (load_width(copy) * threads);
}

void emit_direct_load(Emitter& emitter, const Copy& copy) {
  Source& out = emitter.out;
  const Buffer& tile = copy.dst.buffer;
  const SharedLayout& layout = emitter.shared_layout(tile);
  const int width = load_width(copy);
  const int per_round = emitter.num_threads * width;
  const int waves = emitter.num_threads / kWaveSize;
  const Expr wave = out.verbatim("warp", DType::int32, 1, {0, waves - 1.0});
  out.open("");
  out.unroll("piece", layout.bytes(), per_round, [&](const Expr& piece) {
    const Expr first = piece + wave * (kWaveSize * width);
    const bool is_ragged = layout.bytes() % per_round != 0;
    if (is_ragged) out.open(fmt::format("if ({})", out.text(first < layout.bytes())));
    auto [row, byte] = layout.position(out.define("chunk", piece + emitter.thread * width));
    row = out.define("row", row);
    byte = out.define("column", byte);
    std::vector<Expr> point(copy.src.shape.size(), 0);
    for (auto axis = point.size() - 1; axis-- > 0;) {
      point[axis] = row % copy.src.shape[axis];
      row = row / copy.src.shape[axis];
    }
    const simt::Access source(emitter, copy.src.buffer, indices_at(copy.src, point), copy.src.shape.back());
    out.line("mt::load_to_shared<{}>(shared + ({}), {}, {});", width,
             out.text(emitter.slot_of(tile) * layout.stage_bytes + first + layout.offset),
             source.pointer(byte), source.inside(byte));
    if (is_ragged) out.close();
  });
  out.close();
  emitter.describe(fmt::format(
      "{} -> {}: direct-to-LDS loads of {} bits{}", copy.src.buffer->name, tile->name, 8 * width,
      layout.order != ScaleLayout::row_major ? fmt::format(", kept in {} order", name(layout.order))
      : layout.swizzled                      ? ", swizzled"
                                             : ""));
}

}  // namespace microtile::hip
