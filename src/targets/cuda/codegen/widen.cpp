// Decodes a scaled tile into the register operand of a matrix instruction, two bfloat16 at a time.
//
// Codes under 8 bits are only placed in a bfloat16, which leaves them too small by a fixed power of two. One
// multiply makes up for that and applies the scale, provided that the product of the two is finite.
#include "targets/cuda/codegen/access.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

class Widening {
 public:
  Widening(Emitter& emitter, const Copy& copy)
      : emitter_(emitter),
        out_(emitter.out),
        copy_(copy),
        format_(copy.src.buffer->type.format()),
        layout_(emitter.register_layout(copy.dst.buffer)),
        is_reordered_(layout_.axes[1].back().kind == Digit::Kind::thread),
        shortfall_(copy.exponent + (info(format_.element).bits < 8
                                        ? info(DType::bfloat16).bias - info(format_.element).bias
                                        : 0)),
        room_(info(DType::bfloat16).max_exponent - shortfall_) {}

  void emit() {
    const DTypeInfo& scale = info(format_.scale);
    out_.open("");
    if (scale.max_exponent <= room_) {
      decode([&](const std::string& pair, const std::string& index) {
        return multiply(pair, boosted(fmt::format("mt::widen_scale(scales, {})", index)));
      });
    } else if (scale.encoding == Encoding::exponent) {
      decode_guarded(scale.bias + room_);
    } else {
      decode([&](const std::string& pair, const std::string& index) {
        return multiply(boosted(pair), fmt::format("mt::widen_scale(scales, {})", index));
      });
    }
    out_.close();
    emitter_.describe(fmt::format("{}: {} decoded to bfloat16 in registers{}", copy_.src.buffer->name,
                                  format_.name, is_reordered_ ? ", with K reordered" : ""));
  }

 private:
  /// Gives a pair's value from its codes and the index of its scale.
  using Scaler = std::function<std::string(const std::string&, const std::string&)>;

  static std::string multiply(const std::string& a, const std::string& b) {
    return fmt::format("mt::multiply_pairs({}, {})", a, b);
  }

  std::string boosted(const std::string& pair) const {
    return shortfall_ == 0 ? pair : multiply(pair, fmt::format("mt::bfloat16_power_of_two({})", shortfall_));
  }

  /// Weights rarely have large scales, so what exceeds `largest_byte` is left to a branch.
  void decode_guarded(int largest_byte) {
    out_.line("mt::u32 largest = 0;");
    decode([&](const std::string& pair, const std::string& index) {
      out_.line("largest = mt::max(largest, scales[{}].code);", index);
      return multiply(pair, fmt::format("mt::scale_up_to<{}>(scales[{}])", largest_byte, index));
    });
    out_.open(fmt::format("if (__any_sync(~0u, largest > {}))", largest_byte));
    for_each_pair(false, [&](const std::string& word, const Expr& /*pair*/, const std::string& index) {
      out_.line("mt::scale_beyond<{}>({}, scales[{}]);", largest_byte, word, index);
    });
    out_.close();
  }

  void decode(const Scaler& scaled) {
    for_each_pair(true, [&](const std::string& word, const Expr& pair, const std::string& index) {
      const std::string codes = is_reordered_
                                    ? fmt::format("mt::widen_own(codes, {})", out_.text(pair))
                                    : fmt::format("mt::widen(codes, {}, thread % 4)", out_.text(pair));
      out_.line("{} = {};", word, scaled(codes, index));
    });
  }

  /// In order, the four lanes that share a row read the same codes and each picks its pairs. Reordered, each
  /// reads a quarter of its own.
  void for_each_pair(bool needs_codes,
                     const std::function<void(const std::string&, const Expr&, const std::string&)>& body) {
    const RegisterLayout rows = layout_.select({0});
    const int depth = copy_.src.shape[1];
    const int count = is_reordered_ ? depth / 4 : depth;
    const Expr first_k = is_reordered_ ? emitter_.thread % 4 * count : 0;
    out_.unroll("round", rows.num_registers(), 1, [&](const Expr& round) {
      const Expr row_step = out_.define("row_step", rows.coordinates(0, round)[0]);
      const Expr row = out_.define("row", rows.coordinates(emitter_.thread, 0)[0] + row_step);
      const auto fetch = [&](const char* name, const Region& part, int per_unit) {
        const Access access(emitter_, part.buffer, indices_at(part, {row, first_k / per_unit}),
                            std::max(count / per_unit, 1));
        out_.line("{} {};", access.run_type(), name);
        access.load(name);
      };
      if (needs_codes) fetch("codes", data_region(copy_.src), 1);
      fetch("scales", scales_region(copy_.src), format_.block);
      out_.unroll("pair", depth / 8, 1, [&](const Expr& pair) {
        // Pair p goes to the instruction's columns 8 p + 2 lane and the next.
        const Expr word = layout_.register_of({row_step, 0}) / 2 + pair * 2;
        body(fmt::format("{}.words[{}]", out_.name(copy_.dst.buffer), out_.text(word)), pair,
             is_reordered_ ? "0" : out_.text(pair / (format_.block / 8)));
      });
    });
  }

  Emitter& emitter_;
  Source& out_;
  const Copy& copy_;
  const Format& format_;
  const RegisterLayout& layout_;
  bool is_reordered_;
  /// The exponent that a widened code has yet to be multiplied by, and the largest that a scale can add to
  /// it.
  int shortfall_;
  int room_;
};

}  // namespace

void emit_widening(Emitter& emitter, const Copy& copy) { Widening(emitter, copy).emit(); }

}  // namespace microtile::cuda
