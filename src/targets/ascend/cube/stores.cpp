// Stores by the fixpipe.
#include <fmt/format.h>

#include "targets/ascend/cube/crossing.hpp"
#include "targets/ascend/cube/transfers.hpp"
#include "targets/ascend/sequence.hpp"

namespace microtile::ascend {
namespace {

using Order = StoreSums::Order;

constexpr int kSumsWidth = 16;
constexpr int kSumsRowBytes = kSumsWidth * 4;
constexpr int kWordBytes = 8;
constexpr std::uint32_t kMultiplierBits = 0xFFFFE000;
/// Bit 46 of a word.
constexpr std::uint32_t kSignedResult = 1U << 14;

bool is_scaled(const ir::Copy& copy) { return copy.scale.defined() || copy.column_scales; }

bool needs_words(const ir::Copy& copy) {
  return is_scaled(copy) || !store_mode(copy.src.buffer->type.dtype(), copy.dst.buffer->type.dtype(), false);
}

Order order_of(const Crossing& crossing) {
  const ir::ArraySignature& signature = crossing.array->signature;
  return signature.fractal_units != 0                ? Order::nz
         : signature.unit_axis == crossing.rows.axis ? Order::dn
                                                     : Order::nd;
}

/// How many columns NZ2NZ puts in a group.
int group_width(DType result) { return info(result).bits == 8 ? 32 : 16; }

Expr multiplier(const ir::Copy& copy, const Expr& column) {
  Expr value = copy.scale.defined() ? cast(DType::float32, copy.scale) : 1.0F;
  if (!copy.column_scales) return value;
  const Expr own = cast(DType::float32,
                        ir::load(copy.column_scales->buffer, ir::indices_at(*copy.column_scales, {column})));
  return copy.scale.defined() ? value * own : own;
}

/// The map that fills a copy's scales just before it, as the builder has one do for a whole argument.
const ir::Map* source_of_scales(const ir::Block& block, const ir::Copy& copy) {
  for (std::size_t index = 0; index < block.size(); ++index) {
    if (const ir::Block* body = ir::body_of(block[index])) {
      if (const ir::Map* map = source_of_scales(*body, copy)) return map;
    }
    const auto* map = index > 0 ? block[index - 1].as<ir::Map>() : nullptr;
    if (block[index].as<ir::Copy>() == &copy && map != nullptr && map->dst == copy.column_scales->buffer &&
        map->dst.rank() == 1 && !map->condition.defined() && ir::is_pointwise(*map, map->dst, map->indices))
      return map;
  }
  return nullptr;
}

/// The multiplier as the scalar unit can compute it, from arrays that the kernel does not write.
std::optional<Expr> scalar_multiplier(const ir::Kernel& kernel, const ir::Copy& copy, const Expr& column) {
  Expr value = multiplier(copy, column);
  if (const ir::Map* map =
          copy.column_scales && !copy.scale.defined() ? source_of_scales(kernel.body, copy) : nullptr)
    value = cast(DType::float32,
                 ir::substitute(map->value, {{map->axes[0].get(), copy.column_scales->origin[0] + column}}));
  const std::vector<Buffer> written = ir::accesses(kernel.body).writes;
  bool is_simple = true;
  ir::visit(value, [&](const Expr& node) {
    // Op lists the functions of reals after abs.
    const bool is_function = node->op > ir::Op::abs && node->op != ir::Op::within;
    is_simple =
        is_simple && !is_function && (node->op != ir::Op::load || !ir::contains(written, node->buffer));
  });
  return is_simple ? std::optional(value) : std::nullopt;
}

std::string layout_obstacle(const Crossing& crossing) {
  const ir::ArraySignature& signature = crossing.array->signature;
  if (!signature.ascending) return "a stride of its destination is not positive";
  if (signature.layout != ScaleLayout::row_major) return "its destination is tiled";
  if (crossing.columns.may_start_outside() && !is_multiple(crossing.columns.origin, kSumsWidth))
    return "its first column is not known to be a multiple of 16";
  switch (order_of(crossing)) {
    case Order::nd:
      return signature.unit_axis == crossing.columns.axis
                 ? ""
                 : "neither rows nor columns of its destination are contiguous";
    case Order::dn:
      return is_multiple(crossing.rows.origin * info(signature.dtype).bits, 8 * kBlockBytes)
                 ? ""
                 : "a transposing store starts at a known multiple of 32 bytes";
    case Order::nz: break;
  }
  const int width = group_width(signature.dtype);
  if (signature.fractal_units == width && !signature.fractal_turned && crossing.follows_tiling() &&
      is_multiple(crossing.columns.origin, width))
    return {};
  return fmt::format("the fixpipe writes whole groups of {} columns of {}", width, name(signature.dtype));
}

class Store {
 public:
  using ToVector = std::function<Steps(const ir::Stmt&)>;

  Store(const ir::Copy& copy, const Stack& sums, Lowering& lowering, const ToVector& to_vector,
        ir::Location where)
      : copy_(copy),
        sums_(sums),
        lowering_(lowering),
        to_vector_(to_vector),
        where_(where),
        crossing_(Crossing::of(copy.src, copy.dst).value()),
        out_(where) {}

  Steps steps() {
    if (order_of(crossing_) != Order::nd)
      lowering_.require({.array = crossing_.array, .alignment = kBlockBytes});
    const Expr is_safe = commutes_with_relu();
    out_.when(is_safe, [&] { store(); });
    out_.when(!is_safe, [&] { out_.add(to_vector_({copy_, where_})); });
    return out_.take();
  }

 private:
  /// The fixpipe's ReLU looks at the sum, and the language's at the scaled sum.
  Expr commutes_with_relu() {
    if (!copy_.relu || !is_scaled(copy_)) return ir::constant(DType::boolean, 1);
    const auto scale_of = [&](const Expr& column) {
      return scalar_multiplier(lowering_.kernel(), copy_, column).value();
    };
    if (!copy_.column_scales) {
      const Expr scale = scale_of(0);
      return scale->op == ir::Op::constant ? ir::constant(DType::boolean, scale->real >= 0 ? 1 : 0)
                                           : out_.let("is_not_negative", scale >= 0.0F);
    }
    Expr all = ir::variable("none_negative", DType::boolean);
    out_.add(Define{all, ir::constant(DType::boolean, 1), true});
    out_.repeat("column", 0, copy_.src.shape.back(), [&](const Expr& column) {
      out_.add(Assign{all, all && scale_of(column) >= 0.0F});
    });
    return all;
  }

  StoreSums::Words make_words() {
    const int columns = ir::buffer_extents(copy_.src).back();
    const int count = static_cast<int>(round_up(columns, kSumsWidth));
    const std::string name = copy_.src.buffer->name + "_words";
    const Buffer halves = ir::make_tile(name, DType::uint32, ir::Space::shared, {2 * count});
    const std::vector<Expr> axes = ir::make_axes({2 * count});
    const Expr low =
        reinterpret(DType::uint32, multiplier(copy_, min(axes[0] / 2, columns - 1))) & kMultiplierBits;
    const std::uint32_t high = crossing_.array->type == DType::int8 ? kSignedResult : 0;
    out_.add(to_vector_(
        {ir::Map{axes, {2 * count}, halves, axes, if_then_else(axes[0] % 2 == 0, low, high)}, where_}));

    const int bytes = count * kWordBytes;
    // A store that skips columns starts later in the words, and still takes them all. AscendC chooses their
    // place in the fixpipe buffer itself.
    StoreSums::Words words{
        {make_area(name, Memory::l1, 2 * bytes)}, {make_area(name, Memory::fb, capacity(Memory::fb))}, count};
    out_.add(
        MoveBursts{lowering_.in_ub(halves).at.as(DType::uint8), words.in_l1, 1, bytes / kBlockBytes, 0, 0});
    return words;
  }

  void store() {
    const std::optional words = needs_words(copy_) ? std::optional(make_words()) : std::nullopt;
    const Expr rows = out_.let("rows", crossing_.rows.count());
    const Expr columns = out_.let("columns", crossing_.columns.count());
    // Otherwise what overflows becomes NaN.
    const bool saturates = crossing_.array->type == DType::e4m3;
    if (saturates) out_.add(Saturate{Core::cube, true});
    out_.when(crossing_.is_present && rows > 0 && columns > 0, [&] {
      out_.repeat("matrix", crossing_.batch ? crossing_.batch->first : 0,
                  crossing_.batch ? crossing_.batch->stop : 1,
                  [&](const Expr& matrix) { store_matrix(matrix, rows, columns, words); });
    });
    if (saturates) out_.add(Saturate{Core::cube, false});
  }

  void store_matrix(const Expr& matrix, const Expr& rows, const Expr& columns,
                    const std::optional<StoreSums::Words>& words) {
    const auto store = [&](Order order, const Expr& skipped, const Expr& count, const Expr& pitch) {
      const Expr column = crossing_.columns.first + skipped;
      const std::vector<Expr>& origin = copy_.src.origin;
      Fractals src = sums_.matrix(first_matrix(copy_.src) + matrix);
      src.at = src.at +
               ((origin.back() + column) / kSumsWidth * src.rows + origin.end()[-2] + crossing_.rows.first) *
                   kSumsRowBytes;
      StoreSums node{src,        crossing_.at(matrix, crossing_.rows.first, column),
                     order,      rows,
                     count,      pitch,
                     copy_.relu, copy_.adds,
                     words};
      if (words) node.words->in_l1 = words->in_l1 + column * kWordBytes;
      out_.add(std::move(node));
    };
    const Order order = order_of(crossing_);
    if (order != Order::nz)
      return store(order, 0, columns,
                   crossing_.pitch(order == Order::nd ? crossing_.rows : crossing_.columns));
    // NZ2NZ would overwrite the padding of a last group that is cut short.
    const int width = group_width(crossing_.array->type.dtype());
    const Expr whole = out_.let("whole_columns", columns / width * width);
    out_.when(whole > 0,
              [&] { store(Order::nz, 0, whole, pitch_of(crossing_.array, crossing_.columns.axis)); });
    out_.when(columns > whole, [&] {
      store(Order::nd, whole, columns - whole, pitch_of(crossing_.array, crossing_.rows.axis));
    });
  }

  const ir::Copy& copy_;
  const Stack& sums_;
  Lowering& lowering_;
  const ToVector& to_vector_;
  ir::Location where_;
  Crossing crossing_;
  Sequence out_;
};

}  // namespace

std::string store_obstacle(const ir::Kernel& kernel, const ir::Copy& copy) {
  const Type sums = copy.src.buffer->type;
  const Type result = copy.dst.buffer->type;
  if (result.is_scaled() || !store_mode(sums.dtype(), result.dtype(), needs_words(copy))) {
    return fmt::format("the fixpipe has no mode that {} {} to {}", is_scaled(copy) ? "scales" : "converts",
                       sums.name(), result.name());
  }
  const auto crossing = Crossing::of(copy.src, copy.dst);
  if (!crossing || !is_multiple(copy.src.origin.back(), kSumsWidth))
    return "it takes no matrix that starts at a multiple of 16 columns";
  const int last = static_cast<int>(copy.src.shape.size()) - 1;
  if (copy.column_scales && ir::buffer_axis(copy.src, last) != copy.src.buffer.rank() - 1)
    return "its scales run along the rows";
  if (needs_words(copy) && ir::buffer_extents(copy.src).back() * kWordBytes > capacity(Memory::fb))
    return "the fixpipe scales up to 512 columns at a time";
  if (copy.relu && !scalar_multiplier(kernel, copy, 0))
    return "the fixpipe's ReLU needs scales that are not negative, and only those in an argument can be "
           "checked";
  return layout_obstacle(*crossing);
}

Steps store_from_l0c(const ir::Copy& copy, const Stack& sums, Lowering& lowering,
                     const std::function<Steps(const ir::Stmt&)>& to_vector, ir::Location where) {
  return Store(copy, sums, lowering, to_vector, where).steps();
}

}  // namespace microtile::ascend
