// Takes packed codes and scales from a ring into registers. Left to itself, ptxas works out each address from
// the thread's index in every iteration, which is a tenth of a decoding loop. So a thread's first address in
// a tile is computed once and hidden from it, and every other is one instruction away from that.
#include <numeric>

#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kWidestLoad = 16;

/// In every thread, these bytes of the fragment lie at (start ^ flip) + offset.
struct Piece {
  int byte;
  int flip;
  int offset;
};

struct RingRead {
  Buffer tile;
  /// Depends on the thread alone.
  Expr start;
  /// What depends on the iteration, apart from the slot.
  Expr shift;
  int width;
  std::vector<Piece> pieces;
};

/// Where the box starts that a map only moves from a ring's matrix into a packed fragment.
std::optional<std::vector<Expr>> moved_box(const Emitter& emitter, const Map& map) {
  const Expr& source = map.value;
  if (emitter.architecture.multiplies_by_warps() || source->op != Op::load || source->args.size() != 2 ||
      channel_of(emitter.kernel, source->buffer) == nullptr || map.dst->space != Space::fragment ||
      map.dst->type.bits() > 8 || map.condition.defined() || !is_pointwise(map, map.dst, map.indices) ||
      map.axes.size() != 2 || emitter.register_layout(map.dst) != map.layout ||
      map.layout->shape() != map.shape || count_loads(source) > 1) {
    return std::nullopt;
  }
  std::vector<Expr> origin;
  for (int axis = 0; axis < 2; ++axis) {
    origin.push_back(substitute(source->args[axis], {{map.axes[0].get(), 0}, {map.axes[1].get(), 0}}));
    if (constant_difference(source->args[axis], origin[axis] + map.axes[axis]) != 0) return std::nullopt;
  }
  return origin;
}

std::optional<RingRead> find_ring_read(const Emitter& emitter, const Map& map) {
  const auto origin = moved_box(emitter, map);
  if (!origin) return std::nullopt;
  const Buffer& tile = map.value->buffer;
  const RegisterLayout& layout = *map.layout;
  SharedLayout memory = emitter.shared_layout(tile);
  const int tile_offset = std::exchange(memory.offset, 0);
  const int bits = tile->type.bits();
  const int run = layout.run();
  const auto first_row = as_constant((*origin)[0]);
  const Expr& column = (*origin)[1];
  if (!first_row || (!as_constant(column) && (memory.swizzled || bits != 8)) || run * bits % 8 != 0 ||
      known_divisor(column) * bits % 8 != 0 || (run > 1 && layout.axes[1][0].stride != 1) ||
      memory.order != ScaleLayout::row_major) {
    return std::nullopt;
  }

  const Expr row = variable("row", {0, memory.rows - 1.0});
  const Expr byte = variable("byte", {0, memory.row_bytes - 1.0});
  const Expr address = memory.address(0, row, byte);
  const auto address_of = [&](std::vector<int> at, std::int64_t rows, std::int64_t bytes) {
    return static_cast<int>(
        evaluate(address, {{row.get(), at[0] + rows}, {byte.get(), at[1] * bits / 8 + bytes}}));
  };
  const std::vector<Expr> own = layout.coordinates(emitter.thread, 0);
  const int common = std::gcd(bits, 8);
  RingRead read{
      .tile = tile,
      .start = memory.address(0, own[0], own[1] / (8 / common) * (bits / common)),
      .shift = (as_constant(column) ? Expr(0) : column) + tile_offset,
      .width = static_cast<int>(std::gcd(std::gcd(run * bits / 8, std::gcd(kWidestLoad, memory.row_bytes)),
                                         known_divisor(column) * bits / 8))};
  std::vector<int> starts(layout.thread_span());
  for (int thread = 0; thread < std::ssize(starts); ++thread)
    starts[thread] = address_of(layout.coordinates(thread, 0), 0, 0);
  for (int reg = 0; reg < layout.num_registers(); reg += run) {
    for (int part = 0; part < run * bits / 8; part += read.width) {
      const auto place = [&](int thread) {
        return address_of(layout.coordinates(thread, reg), *first_row,
                          as_constant(column).value_or(0) * bits / 8 + part);
      };
      const int flip = memory.swizzled ? place(0) % memory.line_bytes : 0;
      const Piece piece{reg * bits / 8 + part, flip, place(0) - flip};
      for (int thread = 1; thread < layout.thread_span(); ++thread) {
        if (place(thread) != (starts[thread] ^ flip) + piece.offset) return std::nullopt;
      }
      read.pieces.push_back(piece);
    }
  }
  return read;
}

}  // namespace

void declare_ring_reads(Emitter& emitter, const Block& body) {
  Source& out = emitter.out;
  walk(body, [&](const Stmt& stmt) {
    const auto read = stmt.as<Map>() != nullptr ? find_ring_read(emitter, *stmt.as<Map>()) : std::nullopt;
    if (!read) return;
    std::string& name = emitter.ring_starts[out.text(read->start)];
    if (!name.empty()) return;
    name = out.fresh_name(out.name(read->tile) + "_start");
    out.line("const int {} = mt::hidden(shared_start + {});", name, out.text(read->start));
  });
}

bool emit_ring_read(Emitter& emitter, const Map& map) {
  const auto read = find_ring_read(emitter, map);
  if (!read) return false;
  Source& out = emitter.out;
  const Expr start = out.verbatim(emitter.ring_starts.at(out.text(read->start))) +
                     emitter.slot_of(read->tile) * emitter.shared_layout(read->tile).stage_bytes;
  for (const Piece& piece : read->pieces) {
    out.line("mt::load_shared<{}>({}, {}, mt::shared_pointer({}));", read->width, out.name(map.dst),
             piece.byte, out.text((start ^ piece.flip) + (read->shift + piece.offset)));
  }
  emitter.describe(fmt::format("{} -> {}: {}-byte loads, by the computing threads", read->tile->name,
                               map.dst->name, read->width));
  return true;
}

}  // namespace microtile::cuda
