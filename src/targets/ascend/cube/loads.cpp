// Transfers to and from L1.
#include "targets/ascend/cube/crossing.hpp"
#include "targets/ascend/cube/transfers.hpp"
#include "targets/ascend/sequence.hpp"

namespace microtile::ascend {
namespace {

constexpr int kBlockBits = 8 * kBlockBytes;
constexpr int kMostBursts = 4095;

/// Types under 8 bits move as bytes.
Fractals as_moved(const Fractals& matrix) {
  const int bits = info(matrix.at.dtype).bits;
  if (bits >= 8) return matrix;
  return {matrix.at.as(DType::uint8), matrix.rows, matrix.columns * bits / 8};
}

bool is_tiled(const ir::ArraySignature& signature) {
  return signature.fractal_units != 0 || signature.layout != ScaleLayout::row_major;
}

std::string elements_obstacle(const Crossing& crossing) {
  const ir::ArraySignature& signature = crossing.array->signature;
  const int bits = info(signature.dtype).bits;
  if (bits > 32) return "its elements have more than 32 bits";
  if (!signature.whole_bytes) return "its rows end within a byte";
  if (is_tiled(signature)) {
    if (signature.fractal_units * std::max(bits, 8) != kBlockBits || signature.fractal_turned ||
        !crossing.follows_tiling())
      return "its tiles are not those of L1";
  } else if (signature.unit_axis != crossing.columns.axis &&
             (signature.unit_axis != crossing.rows.axis || bits < 8)) {
    return "neither its rows nor its columns are contiguous";
  }
  const bool needs_groups = is_tiled(signature) || crossing.columns.may_start_outside();
  if (needs_groups && !is_multiple(crossing.columns.origin * bits, kBlockBits))
    return "its first column is not known to start a group of 32 bytes";
  return {};
}

std::string scales_obstacle(const Crossing& crossing, int blocks) {
  const ir::ArraySignature& signature = crossing.array->signature;
  const bool is_zz = signature.layout == ScaleLayout::ascend_zz && crossing.follows_tiling();
  if (!is_zz && (is_tiled(signature) || signature.unit_axis != crossing.columns.axis))
    return "the cube core takes scales that are row-major, or in layout ascend_zz";
  if (blocks % 2 != 0 || !is_multiple(crossing.columns.origin, 2))
    return "scales move in pairs: take K in multiples of 64";
  if (is_zz && signature.alignment < 2) return "its last pair of scales is half padding";
  if ((is_zz || crossing.rows.may_start_outside()) && !is_multiple(crossing.rows.origin, kFractalRows))
    return "its first row is not known to be a multiple of 16";
  return {};
}

class Load {
 public:
  Load(const ir::Copy& copy, const Stack& tile, ir::Location where)
      : crossing_(Crossing::of(copy.dst, copy.src).value()),
        stack_{as_moved(tile.first), tile.holds_scales},
        first_matrix_(first_matrix(copy.dst)),
        out_(where) {
    // A matrix that the array lacks is zero, unless it belongs to a batch.
    Overlay& decider = crossing_.batch ? *crossing_.batch : crossing_.rows;
    decider.stop = if_then_else(crossing_.is_present, decider.stop, 0);
    if (crossing_.batch) name_bounds(*crossing_.batch, "matrix");
    name_bounds(crossing_.rows, "row");
    name_bounds(crossing_.columns, "column");

    const int bits = crossing_.array->type.bits();
    const auto in_units = [&](const Expr& columns) {
      return tile.holds_scales ? (columns + 1) / 2 : bits < 8 ? columns * bits / 8 : columns;
    };
    rows_ = crossing_.rows;
    columns_ = {.axis = crossing_.columns.axis,
                .origin = crossing_.columns.origin,
                .first = in_units(crossing_.columns.first),
                .stop = in_units(crossing_.columns.stop)};
    if (tile.holds_scales) std::swap(rows_, columns_);
  }

  Steps steps() {
    const Expr first = crossing_.batch ? crossing_.batch->first : 0;
    const Expr stop = crossing_.batch ? crossing_.batch->stop : 1;
    const auto zero = [&](const Expr& rows, const Expr& columns) {
      out_.repeat("matrix", first, stop, [&](const Expr& matrix) {
        out_.add(ZeroTails{stack_.matrix(first_matrix_ + matrix), stack_.holds_scales, rows, columns});
      });
    };
    if (rows_.may_start_outside() || columns_.may_start_outside())
      out_.when(rows_.first > 0 || columns_.first > 0, [&] { out_.together([&] { zero(0, 0); }); });
    out_.together([&] {
      out_.when(stop > first && rows_.stop > rows_.first && columns_.stop > columns_.first, [&] {
        if (!is_tiled(crossing_.array->signature)) return load_lines(first, stop);
        out_.repeat("matrix", first, stop, [&](const Expr& matrix) { load_groups(matrix); });
      });
      out_.when(rows_.stop < stack_.first.rows || columns_.stop < stack_.first.columns,
                [&] { zero(rows_.stop, columns_.stop); });
    });
    return out_.take();
  }

 private:
  void name_bounds(Overlay& overlay, const std::string& axis) {
    overlay.first = out_.let("first_" + axis, overlay.first);
    overlay.stop = out_.let("end_" + axis, overlay.stop);
  }

  int group_width() const { return kBlockBits / info(stack_.first.at.dtype).bits; }

  Global source(const Expr& matrix) const {
    return crossing_.at(matrix, crossing_.rows.first, crossing_.columns.first).as(stack_.first.at.dtype);
  }

  Fractals destination(const Expr& matrix) const {
    Fractals dst = stack_.matrix(first_matrix_ + matrix);
    dst.at = dst.at + (columns_.first / group_width() * dst.rows + rows_.first) * kBlockBytes;
    return dst;
  }

  void load_lines(const Expr& first, const Expr& stop) {
    const bool reads_rows = crossing_.array->signature.unit_axis == columns_.axis;
    out_.add(LoadFractals{
        source(first), destination(first), reads_rows ? LoadFractals::Order::nd : LoadFractals::Order::dn,
        stack_.holds_scales, stop - first, rows_.count(), columns_.count(),
        crossing_.pitch(reads_rows ? rows_ : columns_),
        crossing_.batch ? pitch_of(crossing_.array, crossing_.batch->axis) : std::int64_t{0}});
  }

  /// Each group of columns is a row-major matrix. The last is cut short, since its padding may hold anything.
  void load_groups(const Expr& matrix) {
    const int width = group_width();
    const Expr whole = out_.let("groups", columns_.count() / width);
    const Expr rest = columns_.count() % width;
    const Expr pitch = pitch_of(crossing_.array, columns_.axis);
    const auto load = [&](const Expr& first, const Expr& count, const Expr& columns) {
      const Fractals dst = destination(matrix);
      out_.add(LoadFractals{source(matrix) + first * pitch,
                            {dst.at + first * (dst.rows * kBlockBytes), dst.rows, width},
                            LoadFractals::Order::nd,
                            stack_.holds_scales,
                            count,
                            rows_.count(),
                            columns,
                            std::int64_t{kBlockBytes},
                            pitch});
    };
    out_.when(whole > 0, [&] { load(0, whole, width); });
    out_.when(rest > 0, [&] { load(whole, 1, rest); });
  }

  Crossing crossing_;
  Stack stack_;
  Expr first_matrix_;
  Sequence out_;
  // As L1 has them, in the elements that move.
  Overlay rows_;
  Overlay columns_;
};

/// A burst for each row of each group of columns.
Steps move_groups(const Rows& in_ub, const Fractals& in_l1, int rows, int row_bytes, bool to_l1,
                  ir::Location where) {
  Sequence out(where);
  const int gap = in_ub.pitch / kBlockBytes - 1;
  out.together([&] {
    out.repeat("group", 0, static_cast<int>(ceildiv(row_bytes, kBlockBytes)), [&](const Expr& group) {
      for (int row = 0; row < rows; row += kMostBursts) {
        const int count = std::min(rows - row, kMostBursts);
        const Local lines = (in_ub.at + (group * kBlockBytes + row * in_ub.pitch)).as(DType::uint8);
        const Local fractals = (in_l1.at + (group * in_l1.rows + row) * kBlockBytes).as(DType::uint8);
        out.add(to_l1 ? MoveBursts{lines, fractals, count, 1, gap, 0}
                      : MoveBursts{fractals, lines, count, 1, 0, gap});
      }
    });
  });
  return out.take();
}

}  // namespace

std::string load_obstacle(const ir::Copy& copy, bool holds_scales) {
  if (copy.src.buffer->space != ir::Space::global) return "it is copied from another tile";
  if (copy.src.buffer->type != copy.dst.buffer->type || copy.scale.defined() || copy.column_scales ||
      copy.relu || copy.adds)
    return "it is converted";
  const auto crossing = Crossing::of(copy.dst, copy.src);
  const std::vector<int> shape = ir::tile_shape(copy.dst.buffer);
  const std::vector<int> extents = ir::buffer_extents(copy.dst);
  if (!crossing || !std::equal(shape.end() - 2, shape.end(), extents.end() - 2) ||
      !copy.src.lengths.empty() || !copy.dst.lengths.empty() ||
      crossing->batch.has_value() != copy.skips_missing_layers)
    return "it fills only part of a matrix";
  if (!crossing->array->signature.ascending) return "a stride of its source is not positive";
  return holds_scales ? scales_obstacle(*crossing, shape.back()) : elements_obstacle(*crossing);
}

Steps load_to_l1(const ir::Copy& copy, const Stack& tile, Lowering& lowering, ir::Location where) {
  if (tile.holds_scales && copy.src.buffer->signature.alignment < 2)
    lowering.require({.array = copy.src.buffer, .alignment = 2, .pads = true});
  return Load(copy, tile, where).steps();
}

Steps zero_in_l1(const Stack& tile, const Expr& first, const Expr& count, ir::Location where) {
  Sequence out(where);
  out.together([&] {
    out.repeat("matrix", first, first + count, [&](const Expr& matrix) {
      out.add(ZeroTails{as_moved(tile.matrix(matrix)), tile.holds_scales, 0, 0});
    });
  });
  return out.take();
}

Steps move_to_l1(const Rows& src, const Fractals& dst, int rows, int row_bytes, ir::Location where) {
  return move_groups(src, dst, rows, row_bytes, true, where);
}

Steps move_from_l1(const Fractals& src, const Rows& dst, int rows, int row_bytes, ir::Location where) {
  return move_groups(dst, src, rows, row_bytes, false, where);
}

}  // namespace microtile::ascend
