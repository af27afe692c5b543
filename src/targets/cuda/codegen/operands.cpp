// Brings the operands of a warp's matrix instruction from shared memory, a word at a time. In every layout of
// such an operand, four lanes hold the 16 consecutive bytes of a row, and a warp eight rows.
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kMatrixRowBytes = 16;
constexpr int kMatricesAtOnce = 4;

/// The part of a shared tile that a map takes, as rows of bytes.
struct Window {
  Buffer tile;
  Expr first_row;
  Expr first_column;
  /// K runs down the rows.
  bool is_turned;
};

std::optional<Window> find_window(const Map& map) {
  // Only codes that get a byte each are taken as uint8.
  Expr source = map.value;
  while (map.dst->type == DType::uint8 && source->op != Op::load && !source->args.empty())
    source = source->args[0];
  if (source->op != Op::load || source->buffer->space != Space::shared) return std::nullopt;
  const Buffer& tile = source->buffer;
  const int last = tile.rank() - 1;
  for (const bool is_turned : {false, true}) {
    std::vector<Expr> origin;
    bool follows = true;
    for (int axis = 0; axis <= last; ++axis) {
      origin.push_back(substitute(source->args[axis], {{map.axes[0].get(), 0}, {map.axes[1].get(), 0}}));
      const Expr step = axis < last - 1 ? 0 : map.axes[(axis == last) != is_turned ? 1 : 0];
      follows = follows && constant_difference(source->args[axis], origin.back() + step) == 0;
    }
    if (!follows) continue;
    Expr row = 0;
    for (int axis = 0; axis < last; ++axis) row = row * tile->shape[axis] + origin[axis];
    return Window{tile, row, origin.back(), is_turned};
  }
  return std::nullopt;
}

class OperandLoad {
 public:
  OperandLoad(Emitter& emitter, const Buffer& fragment, Window window)
      : emitter_(emitter),
        out_(emitter.out),
        fragment_(fragment),
        window_(std::move(window)),
        layout_(emitter.register_layout(fragment)),
        memory_(emitter.shared_layout(window_.tile)),
        bits_(window_.tile->type.bits()),
        slots_(32 / fragment->type.bits()) {}

  bool is_possible() const {
    const int alignment = spreads() ? 4 : kMatrixRowBytes;
    return (!window_.is_turned || bits_ == 16) && memory_.row_bytes % alignment == 0 &&
           known_divisor(window_.first_column) * bits_ / 8 % alignment == 0 &&
           known_divisor(window_.first_column) * bits_ % 8 == 0;
  }

  void emit() {
    out_.open("");
    spreads() ? spread_codes() : load_matrices();
    out_.close();
    emitter_.describe(fmt::format("{} -> {}: {}", window_.tile->name, fragment_->name,
                                  spreads()           ? "loads, and each code spread into a byte"
                                  : window_.is_turned ? "ldmatrix.trans"
                                                      : "ldmatrix"));
  }

 private:
  bool spreads() const { return bits_ < fragment_->type.bits(); }
  /// Columns come in fours.
  Expr bytes(const Expr& columns) const {
    return bits_ >= 8 ? columns * (bits_ / 8) : columns / 4 * (bits_ / 2);
  }

  /// Steps of eight rows leave the swizzle as it is, and so become the instruction's immediate offset.
  std::string address(const Expr& row, const Expr& row_step, const Expr& byte) const {
    return out_.text(memory_.address(emitter_.slot_of(window_.tile), row, byte) +
                     row_step * memory_.slab_bytes);
  }

  std::vector<Expr> in_memory(std::vector<Expr> coordinates) const {
    if (window_.is_turned) std::swap(coordinates[0], coordinates[1]);
    return coordinates;
  }

  void load_matrices() {
    const Expr& thread = emitter_.thread;
    // Each eight lanes name the rows of one matrix, whose corner is in the first lane of the warp.
    const Expr matrix = out_.define("matrix", thread / 8 % kMatricesAtOnce);
    const std::vector<Expr> corner =
        in_memory(layout_.coordinates(thread / kWarpSize * kWarpSize, matrix * slots_));
    const Expr row = out_.define("row", window_.first_row + corner[0] + thread % 8);
    const Expr byte = out_.define("byte", bytes(window_.first_column) + bytes(corner[1]));
    out_.unroll("word", layout_.num_registers() / slots_, kMatricesAtOnce, [&](const Expr& word) {
      const std::vector<Expr> step = in_memory(layout_.coordinates(0, word * slots_));
      out_.line("mt::load_matrices<{}>(&{}.words[{}], shared_start + ({}));", window_.is_turned,
                out_.name(fragment_), out_.text(word), address(row, step[0], byte + bytes(step[1])));
    });
  }

  /// Four nibbles are an aligned half of a word. Four codes of six bits may straddle two words.
  void spread_codes() {
    const std::vector<Expr> start = layout_.coordinates(emitter_.thread, 0);
    const Expr row = out_.define("row", window_.first_row + start[0]);
    out_.unroll("word", layout_.num_registers() / slots_, 1, [&](const Expr& word) {
      const std::vector<Expr> step = layout_.coordinates(0, word * slots_);
      const Expr byte = out_.define("byte", bytes(window_.first_column + start[1] + step[1]));
      const auto read = [&](const char* type, const Expr& at) {
        return fmt::format("mt::read_shared<mt::{}>(shared + ({}))", type, address(row, step[0], at));
      };
      std::string codes = read("u16", byte);
      if (bits_ == 6) {
        out_.line("const mt::u32 low = {};", read("u32", byte / 4 * 4));
        out_.line("const mt::u32 high = {};", read("u32", (byte + 2) / 4 * 4));
        codes = fmt::format("mt::bytes_from(low, high, {})", out_.text(byte % 4));
      }
      out_.line("{}.words[{}] = mt::in_bytes({}(), {});", out_.name(fragment_), out_.text(word),
                c_type(window_.tile->type.dtype()), codes);
    });
  }

  Emitter& emitter_;
  Source& out_;
  const Buffer& fragment_;
  Window window_;
  const RegisterLayout& layout_;
  const SharedLayout& memory_;
  int bits_;
  int slots_;
};

}  // namespace

bool emit_operand_load(Emitter& emitter, const Map& map) {
  if (!emitter.architecture.multiplies_by_warps() || !contains(emitter.mma_operands, map.dst) ||
      emitter.register_layout(map.dst).shape() != map.shape)
    return false;
  const std::optional<Window> window = find_window(map);
  if (!window) return false;
  OperandLoad load(emitter, map.dst, *window);
  if (!load.is_possible()) return false;
  load.emit();
  return true;
}

}  // namespace microtile::cuda
