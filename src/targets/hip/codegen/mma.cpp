// CDNA4's matrix instructions. Each multiplies 16 rows by 16, and a lane holds a quarter of K for one row of
// each operand. A row of the table is a block of two by two, since a word of scales serves two sets of rows.
//
// The first side is the hardware's B operand, so that a lane holds four neighbours in a row of the result.
#include <algorithm>
#include <array>

#include "targets/hip/codegen/emitter.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

constexpr int kSide = 16;
constexpr int kQuarters = kWaveSize / kSide;
constexpr int kScaledDepth = 128;
constexpr int kScaledBlock = 32;
constexpr int kRunBits = 128;
constexpr int kMostThreads = 512;

/// In the order of the codes that cbsz and blgp take.
constexpr std::array kScaledElements = {DType::e4m3, DType::e5m2, DType::e2m3, DType::e3m2, DType::e2m1};

int format_code(DType element) {
  return static_cast<int>(std::find(kScaledElements.begin(), kScaledElements.end(), element) -
                          kScaledElements.begin());
}

/// A lane's bytes come in runs of 16, so that its 32 of them lie in two different blocks. Narrower codes make
/// one run.
MmaSide side(Type type, int k) {
  const int held = k / kQuarters;
  const int run = type.bits() < 8 ? held : kRunBits / type.bits();
  const RegisterLayout data{
      {{thread_digit(kSide, 1), register_digit(2, held)},
       {register_digit(run, 1), thread_digit(kQuarters, kSide), register_digit(held / run, run)}}};
  const RegisterLayout scales{
      {{thread_digit(kSide, 1), register_digit(2, 1)}, {thread_digit(kQuarters, kSide)}}};
  return {type, data.select({0, 1}), type.is_scaled() ? scales : RegisterLayout{}};
}

MmaInstruction row(std::string name, Type first, Type second, DType sum, int k) {
  const RegisterLayout accumulator{
      {{thread_digit(kSide, 1), register_digit(2, 8)},
       {register_digit(4, 1), thread_digit(kQuarters, kSide), register_digit(2, 4)}}};
  return {.name = std::move(name),
          .first = side(first, k),
          .second = side(second, k),
          .sum = sum,
          .m = 2 * kSide,
          .k = k,
          .n_step = 2 * kSide,
          .n_max = 2 * kSide,
          .threads = kWaveSize,
          .accumulator = accumulator};
}

std::vector<MmaInstruction> make_table() {
  std::vector<MmaInstruction> table = {
      row("v_mfma_f32_16x16x32_bf16", DType::bfloat16, DType::bfloat16, DType::float32, 32),
      row("v_mfma_f32_16x16x32_f16", DType::float16, DType::float16, DType::float32, 32),
      row("v_mfma_i32_16x16x64_i8", DType::int8, DType::int8, DType::int32, 64)};
  const auto is_taken = [](const Format& format) {
    return contains(kScaledElements, format.element) && format.scale == DType::e8m0 &&
           format.block == kScaledBlock;
  };
  for (const Format& first : formats()) {
    for (const Format& second : formats()) {
      if (is_taken(first) && is_taken(second))
        table.push_back(
            row("v_mfma_scale_f32_16x16x128_f8f6f4", first, second, DType::float32, kScaledDepth));
    }
  }
  return table;
}

/// A SIMD has 512 registers for each lane, and a work-group's waves are dealt to four SIMDs. A lone wave gets
/// half of them as accumulators only.
int registers(int threads) { return threads <= 4 * kWaveSize ? 320 : 256; }

/// One operand of an Mma, in sets of 16 rows.
class Operand {
 public:
  Operand(Emitter& emitter, const Region& codes, const std::optional<Region>& scales)
      : emitter_(emitter), codes_(codes.buffer), scales_(scales) {}

  /// Where the sets that the first wave holds begin. The other waves have theirs in the same registers.
  std::vector<int> rows() const {
    const RegisterLayout layout = emitter_.register_layout(codes_).select({0});
    std::vector<int> rows(layout.num_registers());
    for (int reg = 0; reg < std::ssize(rows); ++reg) rows[reg] = layout.coordinates(0, reg)[0];
    return rows;
  }

  std::string words(int row) const {
    const int reg = emitter_.register_layout(codes_).register_of(std::vector{row, 0});
    return fmt::format("{}.words + {}", emitter_.out.name(codes_), reg * codes_->type.bits() / 32);
  }

  int format() const { return format_code(codes_->type.dtype()); }
  int scale_byte(int row) const { return scale_register(row) % 4; }
  std::string scale_word(int row) const {
    return fmt::format("{}.words[{}]", emitter_.out.name(scales_->buffer), scale_register(row) / 4);
  }

 private:
  int scale_register(int row) const {
    const auto block = static_cast<int>(as_constant(scales_->origin.back()).value());
    return emitter_.register_layout(scales_->buffer).register_of(std::vector{row, block});
  }

  Emitter& emitter_;
  Buffer codes_;
  std::optional<Region> scales_;
};

}  // namespace

const MatrixUnit& gfx950_matrix_unit() {
  static const std::vector<MmaInstruction> table = make_table();
  static const MatrixUnit unit{table, kWaveSize, kMostThreads, registers};
  return unit;
}

void emit_mma(Emitter& emitter, const Mma& mma) {
  Source& out = emitter.out;
  const MmaInstruction& instruction = *mma.instruction;
  const Operand a(emitter, mma.a, mma.a_scales);
  const Operand b(emitter, mma.b, mma.b_scales);
  const Operand& first = mma.swapped ? b : a;
  const Operand& second = mma.swapped ? a : b;
  const std::string& sums = out.name(mma.acc.buffer);
  const RegisterLayout& layout = emitter.register_layout(mma.acc.buffer);
  const Type type = instruction.first.type;
  for (const int m : first.rows()) {
    for (const int n : second.rows()) {
      std::vector<int> point = mma.swapped ? std::vector{n, m} : std::vector{m, n};
      if (mma.acc.buffer.rank() == 3)
        point.insert(point.begin(), static_cast<int>(mma.acc.origin[0]->integer));
      const int at = layout.register_of(point);
      if (mma.clear) out.line("UNROLL for (int n = 0; n < 4; ++n) {}[{} + n] = 0;", sums, at);
      const std::string operands = fmt::format("{}, {}, {}, {}", sums, at, second.words(n), first.words(m));
      if (type.is_scaled()) {
        out.line("mt::mfma_scaled<{}, {}, {}, {}>({}, {}, {});", second.format(), first.format(),
                 second.scale_byte(n), first.scale_byte(m), operands, second.scale_word(n),
                 first.scale_word(m));
      } else {
        out.line("mt::mfma({}{{}}, {});", simt::c_type(type.dtype()), operands);
      }
    }
  }
  const auto [a_type, b_type] =
      mma.swapped ? std::pair(instruction.second.type, type) : std::pair(type, instruction.second.type);
  emitter.describe(
      fmt::format("{}: {}{}", mma.acc.buffer->name, instruction.name,
                  type.is_scaled() ? fmt::format(", {} by {}", a_type.name(), b_type.name()) : ""));
}

}  // namespace microtile::hip
