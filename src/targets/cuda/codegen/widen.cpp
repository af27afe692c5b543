// Decodes a scaled fragment into the register operand of a matrix instruction, two bfloat16 at a time.
//
// Codes under 8 bits are only placed in a bfloat16, which leaves them too small by a fixed power of two. One
// multiply makes up for that and applies the scale, provided that the product of the two is finite.
#include "targets/cuda/codegen/emitter.hpp"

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
        codes_(out_.name(copy.src.buffer->data)),
        scales_(out_.name(copy.src.buffer->scales)),
        layout_(emitter.register_layout(copy.dst.buffer)),
        depth_(copy.src.shape[1] / depth_groups(layout_)),
        is_reordered_(emitter.register_layout(copy.src.buffer->data).run() < depth_),
        shortfall_(copy.exponent + (info(format_.element).bits < 8
                                        ? info(DType::bfloat16).bias - info(format_.element).bias
                                        : 0)),
        room_(info(DType::bfloat16).max_exponent - shortfall_) {}

  void emit() {
    const DTypeInfo& scale_type = info(format_.scale);
    out_.open("");
    if (shortfall_ > 0 && scale_type.max_exponent <= room_) {
      decode([&](const std::string& pair, const std::string& index) {
        return multiply(pair, boosted(scale(index)));
      });
    } else if (scale_type.encoding == Encoding::exponent && is_reordered_ && info(format_.element).bits < 8) {
      // Where decoding takes more instructions than here, the vote costs as much as it saves.
      decode_guarded(scale_type.bias + room_);
    } else {
      decode([&](const std::string& pair, const std::string& index) {
        return multiply(boosted(pair), scale(index));
      });
    }
    out_.close();
    emitter_.describe(fmt::format("{}: {} decoded to bfloat16 in registers{}", copy_.src.buffer->name,
                                  format_.name, is_reordered_ ? ", with K reordered" : ""));
  }

 private:
  /// Gives a pair's value from its codes and the index of its scale.
  using Scaler = std::function<std::string(const std::string&, const std::string&)>;

  std::string scale(const std::string& index) const {
    return fmt::format("mt::widen_scale({}, {})", scales_, index);
  }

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
      out_.line("largest = mt::max(largest, {}[{}].code);", scales_, index);
      return multiply(pair, fmt::format("mt::scale_up_to<{}>({}[{}])", largest_byte, scales_, index));
    });
    out_.open(fmt::format("if (__any_sync(~0u, largest > {}))", largest_byte));
    for_each_pair([&](const std::string& word, const Expr& /*pair*/, const std::string& index) {
      out_.line("mt::scale_beyond<{}>({}, {}[{}]);", largest_byte, word, scales_, index);
    });
    out_.close();
  }

  void decode(const Scaler& scaled) {
    for_each_pair([&](const std::string& word, const Expr& pair, const std::string& index) {
      const std::string codes = is_reordered_
                                    ? fmt::format("mt::widen_own({}, {})", codes_, out_.text(pair))
                                    : fmt::format("mt::widen({}, {}, thread % 4)", codes_, out_.text(pair));
      out_.line("{} = {};", word, scaled(codes, index));
    });
  }

  /// In order, the four lanes that share a row hold the same codes, and each picks a pair out of every eight.
  /// Reordered, each holds a quarter of its own. Either way, pair p goes to the instruction's columns 8 p + 2
  /// lane.
  void for_each_pair(const std::function<void(const std::string&, const Expr&, const std::string&)>& body) {
    const RegisterLayout rows = layout_.select({0});
    const int pairs = depth_ / 8;
    const int scales =
        emitter_.register_layout(copy_.src.buffer->scales).num_registers() / rows.num_registers();
    const RegisterLayout& held = emitter_.register_layout(copy_.src.buffer->data);
    out_.unroll("round", rows.num_registers(), 1, [&](const Expr& round) {
      const Expr row = out_.define("row_step", rows.coordinates(0, round)[0]);
      const Expr n = out_.define("n", held.select({0}).register_of({row}));
      out_.unroll("pair", pairs, 1, [&](const Expr& pair) {
        const Expr word = layout_.register_of({row, 0}) / 2 + pair * 2;
        body(fmt::format("{}.words[{}]", out_.name(copy_.dst.buffer), out_.text(word)), n * pairs + pair,
             out_.text(n * scales + pair / (pairs / scales)));
      });
    });
  }

  Emitter& emitter_;
  Source& out_;
  const Copy& copy_;
  const Format& format_;
  std::string codes_;
  std::string scales_;
  const RegisterLayout& layout_;
  /// How much of K each warpgroup decodes.
  int depth_;
  bool is_reordered_;
  /// The exponent that a widened code has yet to be multiplied by, and the largest that a scale can add to
  /// it.
  int shortfall_;
  int room_;
};

}  // namespace

void emit_widening(Emitter& emitter, const Copy& copy) { Widening(emitter, copy).emit(); }

}  // namespace microtile::cuda
