// SM120's matrix instructions. A row of the table is four of them side by side, so that one word in each lane
// holds the scales of all its 32 columns.
#include <vector>

#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kSideBySide = 4;
// What each lane gives to one instruction.
constexpr int kFirstWords = 4;
constexpr int kSecondWords = 2;
constexpr int kSums = 4;
constexpr int kWordBytes = 4;

/// `slots` codes fill a word.
MmaInstruction row(const std::string& form, Type first, Type second, DType sum, int slots) {
  const auto along_k = [&](int stride) {
    return std::vector{register_digit(slots, 1), thread_digit(4, 1), register_digit(2, stride)};
  };
  return {
      .name = fmt::format("mma.sync.m16n8k{}.{}", 8 * slots, form),
      .first = {first, {{{thread_digit(8, 4), register_digit(2, slots)}, along_k(2 * slots)}}},
      .second = {second, {{{thread_digit(8, 4), register_digit(kSideBySide, 2 * slots)}, along_k(slots)}}},
      .sum = sum,
      .m = 16,
      .k = 8 * slots,
      .n_step = 8 * kSideBySide,
      .n_max = 8 * kSideBySide,
      .threads = kWarpSize,
      .accumulator = {{{thread_digit(8, 4), register_digit(2, 2)},
                       {register_digit(2, 1), thread_digit(4, 1), register_digit(kSideBySide, kSums)}}}};
}

MmaInstruction plain(std::string_view name, DType operand) {
  const bool is_whole = is_integer(operand);
  MmaInstruction instruction = row(fmt::format("{0}32.{1}.{1}", is_whole ? 's' : 'f', name), operand, operand,
                                   is_whole ? DType::int32 : DType::float32, 32 / info(operand).bits);
  instruction.widens = operand == DType::bfloat16;
  return instruction;
}

/// Two operands of nibbles stay packed, and are multiplied twice as fast.
MmaInstruction scaled(const Format& first, const Format& second) {
  const bool is_packed = info(first.element).bits == 4 && info(second.element).bits == 4;
  const char* kind = !is_packed ? "mxf8f6f4" : first.scale == DType::e8m0 ? "mxf4" : "mxf4nvf4";
  MmaInstruction instruction = row(fmt::format("kind::{}.block_scale.{}.{}.u{}", kind, name(first.element),
                                               name(second.element), name(first.scale)),
                                   first, second, DType::float32, is_packed ? 8 : 4);
  const std::vector blocks = {register_digit(instruction.k / first.block, 1)};
  instruction.first.scales = {{{thread_digit(8, 4), thread_digit(2, 1)}, blocks}};
  instruction.second.scales = {{{thread_digit(8, 4), thread_digit(kSideBySide, 1)}, blocks}};
  for (MmaSide* side : {&instruction.first, &instruction.second}) {
    if (!is_packed && side->type.bits() < 8) side->byte_shift = side->type.bits() == 4 ? 2 : 0;
  }
  return instruction;
}

std::vector<MmaInstruction> make_table() {
  std::vector table = {plain("bf16", DType::bfloat16), plain("f16", DType::float16),
                       plain("e4m3", DType::e4m3), plain("e5m2", DType::e5m2), plain("s8", DType::int8)};
  const auto is_float = [](const Format& format) {
    return info(format.element).encoding == Encoding::floating;
  };
  for (const Format& first : formats()) {
    for (const Format& second : formats()) {
      if (is_float(first) && is_float(second) && first.scale == second.scale && first.block == second.block)
        table.push_back(scaled(first, second));
    }
  }
  return table;
}

/// One side of a product, as repeats of the instruction's rows.
class Side {
 public:
  Side(Emitter& emitter, const MmaSide& side, const Region& codes, const std::optional<Region>& scales,
       int steps)
      : emitter_(emitter),
        codes_(codes.buffer),
        scales_(scales),
        steps_(steps),
        repeats_(emitter.register_layout(codes_).num_registers() / side.data.num_registers() / steps) {}

  int repeats() const { return repeats_; }
  /// Where the `count` words of a repeat start at one step along K.
  std::string words(const Expr& repeat, const Expr& step, int count, int offset = 0) const {
    return fmt::format("&{}.words[{}]", emitter_.out.name(codes_),
                       emitter_.out.text((repeat * steps_ + step) * count + offset));
  }
  std::string scale_word(const Expr& repeat) const {
    const int words = emitter_.register_layout(scales_->buffer).num_registers() / repeats_ / kWordBytes;
    return fmt::format("{}.words[{}]", emitter_.out.name(scales_->buffer),
                       emitter_.out.text(repeat * words + first_block() / kWordBytes));
  }
  int scale_byte() const { return first_block() % kWordBytes; }

 private:
  int first_block() const { return static_cast<int>(as_constant(scales_->origin[1]).value()); }

  Emitter& emitter_;
  const Buffer& codes_;
  const std::optional<Region>& scales_;
  int steps_;
  int repeats_;
};

}  // namespace

const MatrixUnit& sm120_matrix_unit() {
  static const std::vector table = make_table();
  // Registers move between whole warpgroups.
  static const MatrixUnit unit{table, kWarpgroupSize, 4 * kWarpgroupSize, registers_beside_loader};
  return unit;
}

void emit_warp_mma(Emitter& emitter, const Mma& mma) {
  Source& out = emitter.out;
  const MmaInstruction& instruction = *mma.instruction;
  const auto steps = static_cast<int>(ceildiv(mma.a.shape[1], instruction.k));
  const Side first(emitter, instruction.first, mma.swapped ? mma.b : mma.a,
                   mma.swapped ? mma.b_scales : mma.a_scales, steps);
  const Side second(emitter, instruction.second, mma.swapped ? mma.a : mma.b,
                    mma.swapped ? mma.a_scales : mma.b_scales, steps);
  const std::string& acc = out.name(mma.acc.buffer);
  const int num_sums = first.repeats() * second.repeats() * kSideBySide * kSums;
  const Expr first_sum = mma.acc.origin[0] * num_sums;
  const std::string first_type = c_type(instruction.first.type.dtype());

  if (mma.clear)
    out.unroll("n", num_sums, 1,
               [&](const Expr& n) { out.line("{}[{}] = 0;", acc, out.text(first_sum + n)); });
  const auto emit_row = [&](const Expr& step, const Expr& down, const Expr& across) {
    for (int part = 0; part < kSideBySide; ++part) {
      const std::string operands = fmt::format(
          "&{}[{}], {}, {}", acc,
          out.text(first_sum + (down * second.repeats() + across) * (kSideBySide * kSums) + part * kSums),
          first.words(down, step, kFirstWords),
          second.words(across, step, kSideBySide * kSecondWords, part * kSecondWords));
      if (!mma.a_scales) {
        out.line("mt::mma({}(), {});", first_type, operands);
        continue;
      }
      out.line("mt::scaled_mma<{}, {}, {}, {}, {}, 0, {}, {}>(", instruction.k, first_type,
               c_type(instruction.second.type.dtype()), c_type(instruction.first.type.format().scale),
               first.scale_byte(), second.scale_byte(), part);
      out.line("    {}, {}, {});", operands, first.scale_word(down), second.scale_word(across));
    }
  };
  out.unroll("k", steps, 1, [&](const Expr& step) {
    out.unroll("down", first.repeats(), 1, [&](const Expr& down) {
      out.unroll("across", second.repeats(), 1, [&](const Expr& across) { emit_row(step, down, across); });
    });
  });
  const bool is_modelled = mma.a_scales && emitter.architecture.models_scaled_mma;
  emitter.describe(fmt::format("{}: {}{}{}", mma.acc.buffer->name, instruction.name,
                               mma.swapped ? ", operands swapped" : "",
                               is_modelled ? ", modelled by shuffles" : ""));
}

}  // namespace microtile::cuda
