// Copies between an array and a whole shared tile by the tensor memory accelerator.
#include <algorithm>

#include "passes/run_ahead.hpp"
#include "targets/cuda/codegen/emitter.hpp"
#include "targets/simt/frame.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kLargestBox = 256;
constexpr int kStreamingRows = 64;
constexpr int kMemoryBoundRows = 32;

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

/// What one instruction moves.
struct Box {
  std::string map;
  std::string coordinates;
  /// In shared memory.
  std::string place;
};

void for_each_box(Emitter& emitter, const Copy& copy, const std::function<void(const Box&)>& body) {
  Source& out = emitter.out;
  const Buffer& tile = tile_side(copy).buffer;
  const SharedLayout& layout = emitter.shared_layout(tile);
  const TensorMapSpec spec = tensor_map_of(emitter, copy);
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

  out.unroll("slab", layout.row_bytes / layout.slab_bytes, 1, [&](const Expr& slab) {
    std::string coordinates = out.text(first_byte + slab * layout.slab_bytes);
    for (auto axis = origin.size() - 1; axis-- > 0;) coordinates += ", " + out.text(origin[axis]);
    const std::string place = out.text(emitter.slot_of(tile) * layout.stage_bytes +
                                       (slab * layout.rows + first_row) * layout.slab_bytes + layout.offset);
    body({map, coordinates, place});
  });
}

/// Weights come from memory, where activations are likely to be in the cache already.
bool loads_packed_operand(const Kernel& kernel, const Copy& copy) {
  return std::any_of(kernel.arguments.begin(), kernel.arguments.end(), [&](const Buffer& argument) {
    return argument && argument->type.is_scaled() && contains(parts(argument), copy.src.buffer);
  });
}

/// The most rows that the kernel multiplies by an operand in registers.
int multiplied_rows(const Kernel& kernel) {
  int rows = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* mma = stmt.as<Mma>();
    if (mma == nullptr) return;
    const Region& second = mma->swapped ? mma->a : mma->b;
    rows = std::max(rows, tile_shape(second.buffer)[buffer_axis(second, 0)]);
  });
  return rows;
}

/// Whether a copy loads weights, or their scales, that meet so few rows that no other block is likely to need
/// them.
bool streams_weights(const Emitter& emitter, const Copy& copy) {
  const int rows = multiplied_rows(emitter.kernel);
  return rows > 0 && rows <= kStreamingRows && !emitter.architecture.multiplies_by_warps() &&
         !copy.multicast && loads_packed_operand(emitter.kernel, copy);
}

/// The scales of many iterations lie side by side. Where memory sets the pace it delivers them best in long
/// pieces, and where decoding does, fetching ahead only delays the first stage.
Promotion promotion_of(const Emitter& emitter, const Copy& copy) {
  if (!streams_weights(emitter, copy) || shared_layout(copy.dst.buffer).row_bytes > kTmaAlignment)
    return Promotion::one_line;
  return multiplied_rows(emitter.kernel) <= kMemoryBoundRows ? Promotion::two_lines : Promotion::none;
}

/// Streamed weights must not push the other operand out of L2, nor their own scales: a copy that takes less
/// than a line of each row comes back for the rest.
bool is_read_once(const Emitter& emitter, const Copy& copy) {
  const SharedLayout layout = shared_layout(tile_side(copy).buffer);
  return streams_weights(emitter, copy) && layout.row_bytes >= layout.line_bytes;
}

/// TMA takes several times as long to fill a row past the edge as to load one, which a tile that is taller
/// than its whole array would pay in every iteration. Zeroing those rows once needs the block's own barrier.
bool is_trimmed(const Emitter& emitter, const Copy& copy) {
  constexpr int kLeastRows = 32;
  const auto& channels = emitter.kernel.channels;
  return !is_store(copy) && !emitter.architecture.multiplies_by_warps() && copy.src.shape.size() == 2 &&
         copy.src.shape[0] >= kLeastRows && copy.src.origin.end()[-2]->range.low >= 0 &&
         !loads_packed_operand(emitter.kernel, copy) &&
         std::none_of(channels.begin(), channels.end(), [](const Channel& of) { return of.spans_splits; });
}

std::span<const Stmt> load_role(const Kernel& kernel) {
  const RoleBody& first = *kernel.body.front().as<RoleBody>();
  return first.role == Role::load ? first.body : std::span<const Stmt>();
}

void for_each_load(const Kernel& kernel, const std::function<void(const Copy&)>& visitor) {
  const std::span<const Stmt> loads = load_role(kernel);
  walk({loads.begin(), loads.end()}, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<Copy>()) visitor(*copy);
  });
}

/// The copies of packed operands in the first iteration of each loop, up to the first read of an array.
Block first_packed_loads(const Kernel& kernel, std::span<const Stmt> block) {
  Block first;
  for (const Stmt& stmt : block) {
    const std::vector<Expr> expressions = expressions_of(stmt);
    if (std::any_of(expressions.begin(), expressions.end(), count_loads)) break;
    const auto* copy = stmt.as<Copy>();
    if (stmt.as<Let>() != nullptr || (copy != nullptr && loads_packed_operand(kernel, *copy)))
      first.push_back(stmt);
    if (body_of(stmt) == nullptr) continue;
    Block body = first_packed_loads(kernel, *body_of(stmt));
    if (body.empty()) continue;
    const auto* loop = stmt.as<For>();
    if (loop != nullptr) body.insert(body.begin(), {Let{loop->variable, loop->start}, stmt.where});
    first.push_back(
        {If{loop != nullptr ? loop->start < loop->stop : stmt.as<If>()->condition, std::move(body)},
         stmt.where});
    break;
  }
  return passes::without_dead_lets(std::move(first));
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

TensorMapSpec tensor_map_of(const Emitter& emitter, const Copy& copy) {
  const Kernel& kernel = emitter.kernel;
  const auto array =
      std::find(kernel.arrays.begin(), kernel.arrays.end(), array_side(copy).buffer) - kernel.arrays.begin();
  const SharedLayout layout = shared_layout(tile_side(copy).buffer);
  const int layers = copy.src.shape.size() == 3 ? copy.src.shape[0] : 1;
  return {static_cast<int>(array),
          layers,
          layout.rows / layers / (copy.multicast ? kernel.splits : 1),
          layout.slab_bytes,
          layout.swizzled,
          is_trimmed(emitter, copy),
          promotion_of(emitter, copy)};
}

void emit_tma(Emitter& emitter, const Copy& copy) {
  Source& out = emitter.out;
  const TensorMapSpec spec = tensor_map_of(emitter, copy);
  const bool is_once = is_read_once(emitter, copy);
  const std::string form = is_once ? "_once"
                           : emitter.architecture.multicasts
                               ? fmt::format("<{}>", copy.multicast ? emitter.kernel.splits : 1)
                               : "_own";
  if (is_store(copy)) out.open("if (thread == 0)");
  for_each_box(emitter, copy, [&](const Box& box) {
    if (is_store(copy)) {
      out.line("mt::tma_store(shared_start + {}, {}, {});", box.place, box.map, box.coordinates);
    } else {
      out.line("mt::tma_load{}(shared_start + {}, {}, {}, {});", form, box.place, box.map,
               full_barrier(emitter, copy.dst.buffer), box.coordinates);
    }
  });
  if (is_store(copy)) {
    out.line("mt::commit_stores();");
    out.close();
  }
  emitter.describe(fmt::format("{} -> {}: TMA, boxes of {}{} rows by {} bytes{}", copy.src.buffer->name,
                               copy.dst.buffer->name,
                               spec.box_layers > 1 ? fmt::format("{} matrices of ", spec.box_layers) : "",
                               spec.box_rows, spec.box_bytes,
                               copy.multicast ? ", multicast"
                               : is_once      ? ", first to leave L2"
                                              : ""));
}

Expr loaded_bytes(const Emitter& emitter, const Channel& channel) {
  Expr bytes = 0;
  for_each_load(emitter.kernel, [&](const Copy& copy) {
    if (!contains(channel.tiles, copy.dst.buffer)) return;
    const SharedLayout& layout = emitter.shared_layout(copy.dst.buffer);
    const Expr rows = is_trimmed(emitter, copy) ? min(copy.src.buffer.shape(-2), layout.rows) : layout.rows;
    bytes = bytes + rows * layout.row_bytes;
  });
  return bytes;
}

bool streams_narrow_weights(const Emitter& emitter, const Channel& channel) {
  bool found = false;
  for_each_load(emitter.kernel, [&](const Copy& copy) {
    found |= contains(channel.tiles, copy.dst.buffer) && copy.dst.buffer->type.bits() < 8 &&
             streams_weights(emitter, copy);
  });
  return found;
}

void emit_missing_rows(Emitter& emitter) {
  Source& out = emitter.out;
  std::vector<std::pair<int, int>> cleared;
  for_each_load(emitter.kernel, [&](const Copy& copy) {
    if (!is_trimmed(emitter, copy)) return;
    const SharedLayout& layout = emitter.shared_layout(copy.dst.buffer);
    const int stages = emitter.kernel.rings[channel_of(emitter.kernel, copy.dst.buffer)->ring].stages;
    const int slabs = layout.row_bytes / layout.slab_bytes;
    const Expr rows = copy.src.buffer.shape(-2);
    // A swizzle moves bytes only within their row of a slab.
    out.open(fmt::format("if ({})", out.text(rows < layout.rows)));
    // Tiles under opposite conditions share memory, in which other threads may be clearing the same bytes.
    const int end = layout.offset + stages * layout.stage_bytes;
    const auto overlaps = [&](const auto& other) {
      return other.first < end && layout.offset < other.second;
    };
    if (std::any_of(cleared.begin(), cleared.end(), overlaps)) out.line("__syncthreads();");
    cleared.emplace_back(layout.offset, end);
    out.open(fmt::format("ROLLED for (int n = {} + threadIdx.x * {}; n < {}; n += {})",
                         out.text(rows * layout.slab_bytes), kTmaAlignment, layout.rows * layout.slab_bytes,
                         emitter.report.threads * kTmaAlignment));
    out.unroll("slab", stages * slabs, 1, [&](const Expr& slab) {
      const Expr start = slab / slabs * layout.stage_bytes + slab % slabs * (layout.rows * layout.slab_bytes);
      out.line("mt::store_shared<{0}>(mt::Run<mt::u8, {0}>(), 0, shared + ({1}));", kTmaAlignment,
               out.text(start + layout.offset + out.verbatim("n")));
    });
    out.close();
    out.line("mt::fence_async();");
    out.close();
  });
}

void emit_first_prefetches(Emitter& emitter) {
  const auto emit_block = [&](const Block& block, const auto& emit_nested) -> void {
    for (const Stmt& stmt : block) {
      emitter.where = stmt.where;
      if (const auto* copy = stmt.as<Copy>()) {
        for_each_box(emitter, *copy, [&](const Box& box) {
          emitter.out.line("mt::prefetch_box<{}>({}, {});", is_read_once(emitter, *copy), box.map,
                           box.coordinates);
        });
      } else {
        simt::emit_statement(emitter, stmt, [&](const Block& body) { emit_nested(body, emit_nested); });
      }
    }
  };
  const Block first = first_packed_loads(emitter.kernel, load_role(emitter.kernel));
  if (first.empty() || emitter.architecture.multiplies_by_warps()) return;
  // The last warp is fetching the tensor maps.
  emitter.out.open(fmt::format("if (warp == {} && mt::elect())", emitter.report.threads / kWarpSize - 2));
  emit_block(first, emit_block);
  emitter.out.close();
}

}  // namespace microtile::cuda
