#include "targets/simt/access.hpp"

#include <numeric>

#include "ir/diagnostic.hpp"

namespace microtile::simt {
namespace {

using ir::Expr;

constexpr int kWidestAccess = 16;

}  // namespace

bool is_whole_bytes(const ir::Buffer& buffer, const std::vector<Expr>& start, int count) {
  const int bits = buffer->type.bits();
  return bits >= 8 || (count * bits % 8 == 0 && ir::known_divisor(start.back()) * bits % 8 == 0);
}

std::string read_element(Emitter& emitter, const Expr& load) {
  const ir::Buffer& buffer = load->buffer;
  const int bits = buffer->type.bits();
  if (bits >= 8) return Access(emitter, buffer, load->args, 1).read();
  const int group = 8 / std::gcd(8, bits);
  const Expr& index = load->args.back();
  std::vector<Expr> start = load->args;
  start.back() = floordiv(index, group) * group;
  const Access bytes(emitter, buffer, std::move(start), group);
  Expr codes = 0;
  for (int byte = 0; byte < group * bits / 8; ++byte)
    codes = codes | emitter.out.verbatim(bytes.read(byte), DType::uint8) << 8 * byte;
  codes = codes >> floormod(index, group) * bits;
  // The last byte of a row holds bits that belong to no element.
  if (!buffer->signature.whole_bytes) codes = if_then_else(index < buffer->shape.back(), codes, 0);
  return emitter.out.text(reinterpret(load.dtype(), cast(DType::uint8, codes)));
}

Access::Access(Emitter& emitter, ir::Buffer buffer, std::vector<Expr> start, int count)
    : emitter_(emitter),
      buffer_(std::move(buffer)),
      start_(std::move(start)),
      count_(count),
      bits_(buffer_->type.bits()),
      unit_bytes_(std::max(bits_ / 8, 1)),
      run_bytes_(count * bits_ / 8) {
  if (!is_whole_bytes(buffer_, start_, count)) throw std::logic_error("an access must span whole bytes");
  const std::int64_t start_bits = start_.empty() ? 0 : ir::known_divisor(start_.back()) * bits_;
  const int aligned =
      std::gcd(std::gcd(run_bytes_, kWidestAccess), static_cast<int>(start_bits / 8 % kWidestAccess));
  if (!is_global()) {
    const ir::SharedLayout& layout = emitter.shared_layout(buffer_);
    piece_bytes_ = width_ = layout.order == ScaleLayout::row_major ? std::gcd(aligned, layout.row_bytes) : 1;
    return;
  }
  const ir::ArraySignature& signature = buffer_->signature;
  const int adjacent = signature.unit_axis == signature.rank - 1
                           ? aligned
                           : std::gcd(aligned, std::max(signature.fractal_units, 1) * unit_bytes_);
  width_ = std::gcd(adjacent, signature.alignment);
  piece_bytes_ = std::max(width_, unit_bytes_);
}

std::string Access::run_type() const {
  return fmt::format("mt::Run<{}, {}>", c_type(buffer_->type.dtype()), count_);
}

Expr Access::unit_at(const Expr& byte) const {
  if (bits_ >= 8) return start_.back() + byte / unit_bytes_;
  const int common = std::gcd(bits_, 8);
  return start_.back() / (8 / common) * (bits_ / common) + byte;
}

std::string Access::pointer(const Expr& byte) const {
  Source& out = emitter_.out;
  const int last = buffer_.rank() - 1;
  if (!is_global()) {
    Expr row = 0;
    for (int axis = 0; axis < last; ++axis) row = row * buffer_->shape[axis] + start_[axis];
    const ir::SharedLayout& layout = emitter_.shared_layout(buffer_);
    return fmt::format("shared + ({})",
                       out.text(layout.address(emitter_.slot_of(buffer_), row, unit_at(byte) * unit_bytes_)));
  }
  Expr offset = std::int64_t{0};
  for (int axis = 0; axis <= last; ++axis) {
    offset = offset + ir::tiled_offset(buffer_->tiling[axis], buffer_->strides[axis],
                                       axis < last ? start_[axis] : unit_at(byte));
  }
  return fmt::format("{} + ({})", out.name(buffer_), out.text(offset * unit_bytes_));
}

std::string Access::inside(const Expr& byte) const {
  Expr condition = ir::constant(DType::boolean, 1);
  const int last = buffer_.rank() - 1;
  for (int axis = 0; axis <= last; ++axis) {
    const Expr index = axis < last ? start_[axis] : unit_at(byte);
    Expr size = buffer_->shape[axis];
    if (axis == last && bits_ < 8) size = ceildiv(size * bits_, 8);
    if (index.dtype() == DType::int64 || size.dtype() == DType::int64) {
      condition = condition && index >= 0 && index < size;
    } else {
      condition = condition && cast(DType::uint32, index) < size;
    }
  }
  return emitter_.out.text(condition);
}

std::string Access::constness() const { return ir::contains(emitter_.written, buffer_) ? "false" : "true"; }

void Access::load(const std::string& run, const Expr& first) const {
  Source& out = emitter_.out;
  out.unroll("piece", run_bytes_, piece_bytes_, [&](const Expr& byte) {
    if (is_global()) {
      out.line("mt::load_global<{}, {}, {}>({}, {}, {}, {});", piece_bytes_, width_, constness(), run,
               out.text(first + byte), pointer(byte), inside(byte));
    } else {
      out.line("mt::load_shared<{}>({}, {}, {});", width_, run, out.text(first + byte), pointer(byte));
    }
  });
}

void Access::store(const std::string& run, const Expr& when) const {
  Source& out = emitter_.out;
  out.unroll("piece", run_bytes_, piece_bytes_, [&](const Expr& byte) {
    if (is_global()) {
      out.line("mt::store_global<{}, {}>({}, {}, {}, {});", piece_bytes_, width_, run, out.text(byte),
               pointer(byte),
               when.defined() ? fmt::format("({}) && {}", out.text(when), inside(byte)) : inside(byte));
    } else {
      out.line("mt::store_shared<{}>({}, {}, {});", width_, run, out.text(byte), pointer(byte));
    }
  });
}

std::string Access::read(int byte) const {
  const std::string type = c_type(bits_ < 8 ? DType::uint8 : buffer_->type.dtype());
  if (!is_global()) return fmt::format("mt::read_shared<{}>({})", type, pointer(byte));
  return fmt::format("mt::read_global<{}, {}, {}>({}, {})", type, std::min(width_, unit_bytes_), constness(),
                     pointer(byte), inside(byte));
}

void Access::update_atomically(ir::Update update, const std::string& value) const {
  if (width_ < unit_bytes_)
    ir::refuse(emitter_.where,
               "{} must be aligned to its {} bytes to be updated atomically: pass an aligned copy",
               buffer_->name, unit_bytes_);
  emitter_.out.line("if ({}) mt::{}({}, {});", inside(0),
                    update == ir::Update::atomic_add ? "atomic_add" : "atomic_max", pointer(0), value);
}

void Access::copy_async(const Access& to) const {
  const int width = std::min(width_, to.width_);
  emitter_.out.unroll("piece", run_bytes_, width, [&](const Expr& byte) {
    emitter_.out.line("mt::copy_async<{}>({}, {}, {});", width, to.pointer(byte), pointer(byte),
                      inside(byte));
  });
  emitter_.copied_async.push_back(to.buffer_);
}

}  // namespace microtile::simt
