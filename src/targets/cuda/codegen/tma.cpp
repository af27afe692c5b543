// Copies between an array and a whole shared tile by the tensor memory accelerator.
#include <algorithm>

#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kTmaAlignment = 16;
constexpr int kLargestBox = 256;

bool is_store(const Copy& copy) { return copy.dst.buffer->space == Space::global; }
const Region& array_side(const Copy& copy) { return is_store(copy) ? copy.dst : copy.src; }
const Region& tile_side(const Copy& copy) { return is_store(copy) ? copy.src : copy.dst; }

bool tile_suits_tma(const Copy& copy) {
  const Region& array = array_side(copy);
  const Buffer& tile = tile_side(copy).buffer;
  if (array.buffer->space != Space::global || tile->space != Space::shared || array.shape.size() < 2 ||
      is_elaborate(copy) || copy.skips_missing_layers || tile->type != array.buffer->type ||
      tile->type.is_scaled() || !is_whole_tile(tile_side(copy))) {
    return false;
  }
  const SharedLayout layout = shared_layout(tile);
  return *std::max_element(array.shape.begin(), array.shape.end() - 1) <= kLargestBox &&
         layout.slab_bytes <= kLargestBox && layout.slab_bytes % kTmaAlignment == 0 &&
         known_divisor(array.origin.back()) * tile->type.bits() / 8 % kTmaAlignment == 0;
}

}  // namespace

std::string tma_obstacle(const Copy& copy) {
  if (!tile_suits_tma(copy)) return {};
  const ArraySignature& array = array_side(copy).buffer->signature;
  if (array.layout != ScaleLayout::row_major) return fmt::format("its layout is {}", name(array.layout));
  if (array.fractal_units > 0) return "it is fractal";
  if (array.unit_axis != array.rank - 1) return "its last axis is not contiguous";
  if (array.alignment < kTmaAlignment || !array.whole_bytes) return "its rows are not aligned to 16 bytes";
  if (!array.ascending) return "it is empty, or one of its strides is not positive";
  return array.huge ? "one of its axes is too long" : "";
}

bool fits_tma(const Copy& copy) { return tile_suits_tma(copy) && tma_obstacle(copy).empty(); }

TensorMapSpec tensor_map_of(const Kernel& kernel, const Copy& copy) {
  const auto array =
      std::find(kernel.arrays.begin(), kernel.arrays.end(), array_side(copy).buffer) - kernel.arrays.begin();
  const SharedLayout layout = shared_layout(tile_side(copy).buffer);
  const int layers = copy.src.shape.size() == 3 ? copy.src.shape[0] : 1;
  return {static_cast<int>(array), layers, layout.rows / layers / (copy.multicast ? kernel.splits : 1),
          layout.slab_bytes, layout.swizzled};
}

void emit_tma(Emitter& emitter, const Copy& copy) {
  Source& out = emitter.out;
  const Buffer& tile = tile_side(copy).buffer;
  const SharedLayout& layout = emitter.shared_layout(tile);
  const TensorMapSpec spec = tensor_map_of(emitter.kernel, copy);
  const auto& maps = emitter.tensor_maps;
  const std::string& map = emitter.tensor_map_names[std::find(maps.begin(), maps.end(), spec) - maps.begin()];
  const Expr first_row = copy.multicast ? emitter.kernel.split_index * spec.box_rows : 0;
  std::vector<Expr> origin = array_side(copy).origin;
  for (std::size_t axis = 0; axis < origin.size(); ++axis) {
    // Coordinates have 32 bits, and those that would wrap are past an edge.
    constexpr int kFar = 1 << 20;
    if (origin[axis]->range.low < -kFar) origin[axis] = max(origin[axis], -kFar);
    if (origin[axis]->range.high > kFar)
      origin[axis] = min(origin[axis], array_side(copy).buffer->shape[axis]);
  }
  origin.end()[-2] = origin.end()[-2] + first_row;
  // Four elements of any type are whole bytes, and the origin is a multiple of 16 bytes.
  const int bits = tile->type.bits();
  const Expr first_byte = bits >= 8 ? origin.back() * (bits / 8) : origin.back() / 4 * (bits / 2);

  const std::string form = emitter.architecture.multicasts
                               ? fmt::format("<{}>", copy.multicast ? emitter.kernel.splits : 1)
                               : "_own";

  if (is_store(copy)) out.open("if (thread == 0)");
  out.unroll("slab", layout.row_bytes / layout.slab_bytes, 1, [&](const Expr& slab) {
    std::string coordinates = out.text(first_byte + slab * layout.slab_bytes);
    for (auto axis = origin.size() - 1; axis-- > 0;) coordinates += ", " + out.text(origin[axis]);
    const std::string place = out.text(emitter.slot_of(tile) * layout.stage_bytes +
                                       (slab * layout.rows + first_row) * layout.slab_bytes + layout.offset);
    if (is_store(copy)) {
      out.line("mt::tma_store(shared_start + {}, {}, {});", place, map, coordinates);
    } else {
      out.line("mt::tma_load{}(shared_start + {}, {}, {}, {});", form, place, map,
               full_barrier(emitter, tile), coordinates);
    }
  });
  if (is_store(copy)) {
    out.line("mt::commit_stores();");
    out.close();
  }
  emitter.describe(fmt::format("{} -> {}: TMA, boxes of {}{} rows by {} bytes{}", copy.src.buffer->name,
                               copy.dst.buffer->name,
                               spec.box_layers > 1 ? fmt::format("{} matrices of ", spec.box_layers) : "",
                               spec.box_rows, spec.box_bytes, copy.multicast ? ", multicast" : ""));
}

}  // namespace microtile::cuda
