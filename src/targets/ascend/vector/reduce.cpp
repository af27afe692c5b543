// A reduction folds a dense matrix for each strip, and a map then puts the results in their places.
#include <limits>

#include "targets/ascend/vector/lanes.hpp"
#include "targets/ascend/vector/statements.hpp"

namespace microtile::ascend {
namespace {

using ir::ReduceOp;

/// Runs up to this long are combined elementwise.
constexpr int kLongestUnrolledRun = 4;
/// Turns the order of uint32 into that of int32, and back.
constexpr std::uint32_t kSignBit = 1U << 31;

class Reducer {
 public:
  Reducer(Workspace& workspace, const ir::Reduce& reduce)
      : workspace_(workspace),
        reduce_(reduce),
        dtype_(reduce.src->type.dtype()),
        shape_(ir::tile_shape(reduce.src)) {
    shape_[reduce.axis] /= reduce.run;
  }

  void unroll() {
    const std::vector<Expr> axes = ir::make_axes(shape_);
    Expr result;
    for (int index = 0; index < reduce_.run; ++index) {
      const Expr next = term(ir::load(reduce_.src, source_of(axes, index)));
      result = result.defined() ? ir::combine(reduce_.op, result, next) : next;
    }
    deliver(axes, shape_, axes, result, 0);
  }

  /// The axes of a strip are the source's, with the runs in place of its last, and then the run.
  void fold_rows() {
    const int rank = reduce_.src.rank();
    std::vector<Cut> cuts;
    cuts.reserve(rank + 1);
    for (int axis = 0; axis < rank; ++axis) cuts.push_back({shape_[axis], axis + 2 < rank ? 1 : kMostRows});
    cuts.push_back({reduce_.run, reduce_.run});
    workspace_.in_strips(cuts, [&](std::vector<Expr> origin, std::vector<int> extents) {
      const Expr offset = origin.back();
      const int runs = extents[rank - 1];
      const Box box(runs * (rank > 1 ? extents[rank - 2] : 1), extents.back());
      if (box.rows() > kMostRows) throw Misfit();
      origin.pop_back();
      extents.pop_back();
      std::vector<Expr> point = origin;
      if (rank > 1) point[rank - 2] = point[rank - 2] + box.row_offset() / runs;
      point.back() = point.back() + box.row_offset() % runs;
      Expr element = ir::load(reduce_.src, source_of(point, offset + box.column_offset()));
      const bool is_dense = runs > 1 && box.columns() == reduce_.run &&
                            reduce_.run % block_run(dtype_) == 0 &&
                            (runs == shape_.back() || runs == box.rows());
      if (is_dense) {
        const Rows rows{workspace_.place_of(reduce_.src, source_of(origin, 0)),
                        bytes_of(reduce_.run, dtype_)};
        element = ir::load(workspace_.view(rows, {box.rows(), box.columns()}), {box.row(), box.column()});
      }
      const Rows results{fold(box, element, Per::row), bytes_of(runs, dtype_)};
      deliver_part(origin, extents, results, offset);
    });
  }

  /// The axes of a strip are the source's, with the run before the last.
  void fold_columns() {
    std::vector<Cut> cuts;
    for (std::size_t axis = 0; axis + 1 < shape_.size(); ++axis) cuts.push_back({shape_[axis], 1});
    cuts.insert(cuts.end(), {{reduce_.run, kMostRows}, {shape_.back(), shape_.back()}});
    workspace_.in_strips(cuts, [&](std::vector<Expr> origin, std::vector<int> extents) {
      const Expr offset = origin.end()[-2];
      const Box box(extents.end()[-2], extents.back());
      origin.erase(origin.end() - 2);
      extents.erase(extents.end() - 2);
      std::vector<Expr> point = origin;
      point.back() = point.back() + box.column_offset();
      const Expr element = ir::load(reduce_.src, source_of(point, offset + box.row_offset()));
      deliver_part(origin, extents, {fold(box, element, Per::column), 0}, offset);
    });
  }

 private:
  /// The indices of an element of the run that a point of the result takes.
  std::vector<Expr> source_of(std::vector<Expr> point, const Expr& offset) const {
    point[reduce_.axis] = point[reduce_.axis] * reduce_.run + offset;
    return point;
  }

  Expr term(const Expr& element) const { return reduce_.op == ReduceOp::absmax ? abs(element) : element; }

  /// Magnitudes order as their bits do, with NaN above them all.
  DType folded_type() const {
    return dtype_ == DType::float32 && reduce_.op != ReduceOp::absmax ? dtype_ : DType::int32;
  }

  Expr reordered(const Expr& value) const {
    return dtype_ == DType::uint32 && reduce_.op != ReduceOp::sum ? value + kSignBit : value;
  }

  Expr identity() const {
    const bool is_least = reduce_.op == ReduceOp::min;
    if (folded_type() == DType::int32)
      return reduce_.op == ReduceOp::sum ? 0 : is_least ? INT32_MAX : INT32_MIN;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    return reduce_.op == ReduceOp::sum ? -0.0F : is_least ? kInfinity : -kInfinity;
  }

  Local fold(const Box& box, const Expr& element, Per per) {
    const int pitch = static_cast<int>(round_up(box.columns(), block_run(dtype_)));
    Lanes lanes(workspace_, box, pitch);
    const Expr key = reinterpret(folded_type(), reordered(term(element)));
    const Local src = lanes.words(per == Per::row ? if_then_else(lanes.is_in_box(), key, identity()) : key);
    const Local dst = workspace_.scratch(src.dtype, per == Per::row ? box.rows() : pitch);
    const Local scratch = workspace_.scratch(DType::uint8, bytes_of(box.rows() * pitch, dtype_));
    const Fold::Kind kind = reduce_.op == ReduceOp::sum   ? Fold::Kind::sum
                            : reduce_.op == ReduceOp::min ? Fold::Kind::min
                                                          : Fold::Kind::max;
    workspace_.emit(Fold{kind, dst, src, scratch, per, box.rows(), pitch});
    return dst.as(dtype_);
  }

  void deliver_part(std::vector<Expr> point, const std::vector<int>& extents, const Rows& results,
                    const Expr& offset) {
    const std::vector<Expr> axes = ir::make_axes(extents);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) point[axis] = point[axis] + axes[axis];
    deliver(axes, extents, std::move(point), reordered(ir::load(workspace_.view(results, extents), axes)),
            offset);
  }

  /// `result` covers its runs from `offset` on.
  void deliver(const std::vector<Expr>& axes, const std::vector<int>& shape, std::vector<Expr> point,
               const Expr& result, const Expr& offset) {
    if (reduce_.dst.rank() < reduce_.src.rank()) point.erase(point.begin() + reduce_.axis);
    const Expr is_first = reduce_.clear ? offset == 0 : ir::constant(DType::boolean, 0);
    const auto assign = [&](const Expr& value) {
      lower_map(workspace_, {axes, shape, reduce_.dst, point, value});
    };
    workspace_.branch(is_first, [&] { assign(result); });
    workspace_.branch(!is_first,
                      [&] { assign(ir::combine(reduce_.op, ir::load(reduce_.dst, point), result)); });
  }

  Workspace& workspace_;
  const ir::Reduce& reduce_;
  DType dtype_;
  /// Of the result, with the reduced axis kept.
  std::vector<int> shape_;
};

}  // namespace

void lower_reduce(Workspace& workspace, const ir::Reduce& reduce) {
  Reducer reducer(workspace, reduce);
  if (reduce.run <= kLongestUnrolledRun) return reducer.unroll();
  reduce.axis + 1 == reduce.src.rank() ? reducer.fold_rows() : reducer.fold_columns();
}

}  // namespace microtile::ascend
