// Hopper's warpgroup matrix instruction.
#include <array>

#include "ir/instruction.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

/// One instruction consumes this much of each operand row.
constexpr int kStepBytes = 32;
constexpr int kDescriptorUnit = 16;

/// Whether K is the second-last axis of an operand's tile.
bool is_turned(const Region& operand) { return buffer_axis(operand, 0) == operand.buffer.rank() - 1; }

/// Where an operand starts in the rows of bytes of its tile.
std::pair<Expr, Expr> first_row_and_byte(const Region& operand) {
  const Buffer& tile = operand.buffer;
  Expr row = 0;
  for (int axis = 0; axis + 1 < tile.rank(); ++axis) row = row * tile->shape[axis] + operand.origin[axis];
  return {row, operand.origin.back() * (tile->type.bits() / 8)};
}

bool has_descriptor(const Region& operand) {
  const Buffer& tile = operand.buffer;
  if (tile->space != Space::shared ||
      std::min(buffer_axis(operand, 0), buffer_axis(operand, 1)) != tile.rank() - 2)
    return false;
  const SharedLayout layout = shared_layout(tile);
  const auto [row, byte] = first_row_and_byte(operand);
  if (!layout.swizzled || known_divisor(row) % 8 != 0) return false;
  if (!is_turned(operand)) return known_divisor(byte) % kStepBytes == 0;
  return tile->type.bits() == 16 && known_divisor(byte) % layout.slab_bytes == 0;
}

MmaInstruction wgmma(std::string_view name, DType operand, int promote_every = 0) {
  const int per_word = 32 / info(operand).bits;
  const auto rows = [](int stride) {
    return std::vector{thread_digit(8, 4), register_digit(2, stride), thread_digit(4, 32)};
  };
  const RegisterLayout first{
      {rows(per_word), {register_digit(per_word, 1), thread_digit(4, 1), register_digit(2, 2 * per_word)}}};
  MmaInstruction row{.name = std::string(name),
                     .first = {operand, first},
                     .second = {operand},
                     .sum = DType::float32,
                     .m = 64,
                     .k = 8 * per_word,
                     .n_step = 8,
                     .n_max = 256,
                     .threads = kWarpgroupSize,
                     .accumulator = {{rows(2), {register_digit(2, 1), thread_digit(4, 1)}}},
                     .promote_every = promote_every,
                     .reads = has_descriptor,
                     .widens = true};
  if (is_integer(operand)) {
    // Past 32, these come only in every other width.
    row.sum = DType::int32;
    row.n_step = 16;
    row.accumulator.axes[1].push_back(register_digit(2, 4));
  }
  return row;
}

std::string ptx_name(const MmaInstruction& instruction, int n) {
  const std::string type = instruction.name.substr(instruction.name.find('.') + 1);
  return fmt::format("m{0}n{1}k{2}.{3}32.{4}.{4}", instruction.m, n, instruction.k,
                     is_real(instruction.sum) ? 'f' : 's', type);
}

/// Defines the function for one form of an instruction, and returns its name.
std::string wrapper(Emitter& emitter, const MmaInstruction& instruction, const Region& a, const Region& b) {
  const int n = b.shape[0];
  const bool from_registers = a.buffer->space == Space::fragment;
  const std::string function = fmt::format("wgmma<{}, {}, {}, {}>", n, c_type(instruction.first.type.dtype()),
                                           is_turned(a), is_turned(b));
  const int sums = n / 2;
  std::vector<std::string> numbers;
  std::vector<std::string> constraints;
  for (int reg = 0; reg < sums; ++reg) {
    numbers.push_back(fmt::format("{}%{}", reg % 16 == 0 ? "\"\n      \"" : "", reg));
    constraints.push_back(fmt::format("{}\"+{}\"(d[{}])", reg % 8 == 0 ? "\n      " : " ",
                                      is_real(instruction.sum) ? 'f' : 'r', reg));
  }
  const std::string first = from_registers
                                ? fmt::format("{{%{},%{},%{},%{}}}", sums + 2, sums + 3, sums + 4, sums + 5)
                                : fmt::format("%{}", sums + 2);
  // Reals have a sign for each operand, and 16-bit ones in shared memory a flag to transpose them.
  std::string flags = is_real(instruction.sum) ? ", 1, 1" : "";
  for (const Region* operand : {&a, &b}) {
    if (operand->buffer->type.bits() == 16 && operand->buffer->space == Space::shared)
      flags += is_turned(*operand) ? ", 1" : ", 0";
  }
  emitter.helpers[function + (from_registers ? "r" : "s")] = fmt::format(
      "template <>\nDEVICE void {0}({10}* d, {1} a, u64 b, bool keep) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.u32 p, %{2}, 0; wgmma.mma_async.sync.aligned.{3} {{{4}}}, "
      "\"\n"
      "      \"{5}, %{6}, p{7};}}\" :{8}\n"
      "      : \"r\"(u32(keep)), \"l\"(b), {9});\n"
      "}}\n",
      function, from_registers ? "u32*" : "u64", sums, ptx_name(instruction, n), fmt::join(numbers, ","),
      first, sums + 1, flags, fmt::join(constraints, ","),
      from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))",
      c_type(instruction.sum));
  return "mt::" + function;
}

/// The descriptor of the rows from `row` on of a shared operand, at one step along K.
std::string descriptor(Emitter& emitter, const Region& operand, const Expr& row, const Expr& step) {
  const Buffer& tile = operand.buffer;
  const SharedLayout& layout = emitter.shared_layout(tile);
  const auto [first_row, first_byte] = first_row_and_byte(operand);
  const bool turned = is_turned(operand);
  const int element = tile->type.bits() / 8;
  const int slab = layout.slab_bytes / kDescriptorUnit;
  const Expr unit = first_byte / kDescriptorUnit +
                    (turned ? row * element / kDescriptorUnit : step * (kStepBytes / kDescriptorUnit));
  const Expr start = emitter.slot_of(tile) * (layout.stage_bytes / kDescriptorUnit) +
                     (first_row + (turned ? step * (kStepBytes / element) : row)) * slab +
                     (unit / slab * (layout.rows * slab) + unit % slab + layout.offset / kDescriptorUnit);
  return fmt::format("mt::descriptor<{}{}>(descriptor_start + {})", layout.slab_bytes,
                     turned ? fmt::format(", {}", layout.rows * layout.slab_bytes) : "",
                     emitter.out.text(start));
}

}  // namespace

int registers_beside_loader(int threads) {
  constexpr int kRegistersPerCore = 65536;
  constexpr int kKeptByLoader = 40;
  constexpr int kMost = 232;
  return std::min((kRegistersPerCore - kKeptByLoader * kWarpgroupSize) / threads, kMost);
}

const MatrixUnit& sm90_matrix_unit() {
  // FP8 sums keep about 14 bits.
  static const std::array table = {wgmma("wgmma.bf16", DType::bfloat16), wgmma("wgmma.f16", DType::float16),
                                   wgmma("wgmma.e4m3", DType::e4m3, 128),
                                   wgmma("wgmma.e5m2", DType::e5m2, 128), wgmma("wgmma.s8", DType::int8)};
  static const MatrixUnit unit{table, kWarpgroupSize, 4 * kWarpgroupSize, registers_beside_loader};
  return unit;
}

int depth_groups(const RegisterLayout& operand) {
  const Digit& last = operand.axes[1].back();
  return last.kind == Digit::Kind::thread && last.stride >= kWarpgroupSize ? last.extent : 1;
}

void emit_mma(Emitter& emitter, const Mma& mma) {
  Source& out = emitter.out;
  const MmaInstruction& instruction = *mma.instruction;
  const Region& first = mma.swapped ? mma.b : mma.a;
  const Region& second = mma.swapped ? mma.a : mma.b;
  const bool from_registers = first.buffer->space == Space::fragment;
  const int n = second.shape[0];
  const int turns = from_registers ? depth_groups(emitter.register_layout(first.buffer)) : 1;
  const int steps = second.shape[1] / instruction.k / turns;
  const int groups = emitter.num_threads / instruction.threads / turns;
  const Expr first_step =
      turns > 1 ? out.verbatim("group", DType::int32, 1, {0, groups * turns - 1.0}) / groups * steps : 0;
  const std::string function = wrapper(emitter, instruction, first, second);
  const auto slabs = static_cast<int>(ceildiv(first.shape[0], std::int64_t{instruction.m} * groups));
  const Expr first_slab = mma.acc.origin[0] * slabs;

  if (from_registers) out.line("mt::pin({}.words);", out.name(first.buffer));
  out.line("mt::pin({});", out.name(mma.acc.buffer));
  out.line("mt::wgmma_fence();");
  out.unroll("k", steps, 1, [&](const Expr& step) {
    out.unroll("slab", slabs, 1, [&](const Expr& slab) {
      const std::string a =
          from_registers
              ? fmt::format("&{}.words[{}]", out.name(first.buffer), out.text((slab * steps + step) * 4))
              : descriptor(emitter, first, (slab * groups + out.verbatim("group")) * instruction.m, step);
      out.line("{}(&{}[{}], {},", function, out.name(mma.acc.buffer), out.text((first_slab + slab) * (n / 2)),
               a);
      out.line("    {}, {});", descriptor(emitter, second, 0, first_step + step),
               mma.clear ? out.text(step > 0) : "true");
    });
  });
  out.line("mt::wgmma_commit();");
  emitter.describe(fmt::format("{}: wgmma.{}, first operand from {}{}{}", mma.acc.buffer->name,
                               ptx_name(instruction, n), from_registers ? "registers" : "shared memory",
                               mma.swapped ? ", operands swapped" : "",
                               turns > 1 ? fmt::format(", {} warpgroups along K", turns) : ""));
}

void emit_mma_wait(Emitter& emitter, const MmaWait& wait) {
  emitter.out.line("mt::wgmma_wait<{}>();", wait.pending);
  for (const Buffer& acc : wait.accumulators) emitter.out.line("mt::pin({});", emitter.out.name(acc));
}

}  // namespace microtile::cuda
