// Hopper's warpgroup matrix instruction, and the operands that threads prepare for it.
#include <array>

#include "ir/diagnostic.hpp"
#include "ir/instruction.hpp"
#include "targets/cuda/codegen/access.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

/// One instruction consumes this much of each operand row.
constexpr int kStepBytes = 32;
constexpr int kDescriptorUnit = 16;

MmaInstruction wgmma(std::string_view name, DType operand, int promote_every) {
  const int per_word = 32 / info(operand).bits;
  const auto rows = [](int stride) {
    return std::vector{thread_digit(8, 4), register_digit(2, stride), thread_digit(4, 32)};
  };
  return {.name = name,
          .operand = operand,
          .m = 64,
          .k = 8 * per_word,
          .n_step = 8,
          .n_max = 256,
          .threads = kWarpgroupSize,
          .first = {{rows(per_word),
                     {register_digit(per_word, 1), thread_digit(4, 1), register_digit(2, 2 * per_word)}}},
          .accumulator = {{rows(2), {register_digit(2, 1), thread_digit(4, 1)}}},
          .promote_every = promote_every};
}

std::string ptx_name(const MmaInstruction& instruction, int n) {
  const std::string_view type = instruction.name.substr(instruction.name.find('.') + 1);
  return fmt::format("m{0}n{1}k{2}.f32.{3}.{3}", instruction.m, n, instruction.k, type);
}

/// Defines the function for one width of an instruction, and returns its name.
std::string wrapper(Emitter& emitter, const MmaInstruction& instruction, int n, bool from_registers) {
  std::string function = "wgmma_" + ptx_name(instruction, n);
  std::replace(function.begin(), function.end(), '.', '_');
  const int sums = n / 2;
  std::vector<std::string> numbers;
  std::vector<std::string> constraints;
  for (int reg = 0; reg < sums; ++reg) {
    numbers.push_back(fmt::format("{}%{}", reg % 16 == 0 ? "\"\n      \"" : "", reg));
    constraints.push_back(fmt::format("{}\"+f\"(d[{}])", reg % 8 == 0 ? "\n      " : " ", reg));
  }
  const std::string first = from_registers
                                ? fmt::format("{{%{},%{},%{},%{}}}", sums + 2, sums + 3, sums + 4, sums + 5)
                                : fmt::format("%{}", sums + 2);
  // Only 16-bit operands in shared memory have a flag to transpose them.
  const char* transposes = info(instruction.operand).bits != 16 ? "" : from_registers ? ", 0" : ", 0, 0";
  emitter.helpers[function + (from_registers ? "r" : "s")] = fmt::format(
      "DEVICE void {0}(float* d, {1} a, u64 b, bool keep) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.u32 p, %{2}, 0; wgmma.mma_async.sync.aligned.{3} {{{4}}}, "
      "\"\n"
      "      \"{5}, %{6}, p, 1, 1{7};}}\" :{8}\n"
      "      : \"r\"(u32(keep)), \"l\"(b), {9});\n"
      "}}\n",
      function, from_registers ? "const u32*" : "u64", sums, ptx_name(instruction, n),
      fmt::join(numbers, ","), first, sums + 1, transposes, fmt::join(constraints, ","),
      from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
  return "mt::" + function;
}

/// The descriptor of the rows from `row` on of a shared operand, at one step along K.
std::string descriptor(Emitter& emitter, const Region& operand, const Expr& row, const Expr& step) {
  const Buffer& tile = operand.buffer;
  const SharedLayout& layout = emitter.shared_layout(tile);
  Expr first_row = 0;
  for (int axis = 0; axis + 1 < tile.rank(); ++axis)
    first_row = first_row * tile->shape[axis] + operand.origin[axis];
  const Expr first_byte = operand.origin.back() * (tile->type.bits() / 8);
  if (!layout.swizzled || known_divisor(first_row) % 8 != 0 || known_divisor(first_byte) % kStepBytes != 0) {
    refuse(emitter.where,
           "the size of {}, and the origin of a slice of it, must be multiples of 8 rows and {} bytes",
           tile->name, kStepBytes);
  }
  const int slab = layout.slab_bytes / kDescriptorUnit;
  const Expr unit = first_byte / kDescriptorUnit + step * (kStepBytes / kDescriptorUnit);
  const Expr start = emitter.slot_of(tile) * (layout.stage_bytes / kDescriptorUnit) +
                     (first_row + row) * slab +
                     (unit / slab * (layout.rows * slab) + unit % slab + layout.offset / kDescriptorUnit);
  return fmt::format("mt::descriptor<{}>(descriptor_start + {})", layout.slab_bytes, emitter.out.text(start));
}

}  // namespace

std::span<const MmaInstruction> sm90_instructions() {
  // FP8 sums keep about 14 bits.
  static const std::array table = {
      wgmma("wgmma.bf16", DType::bfloat16, 0), wgmma("wgmma.f16", DType::float16, 0),
      wgmma("wgmma.e4m3", DType::e4m3, 128), wgmma("wgmma.e5m2", DType::e5m2, 128)};
  return table;
}

void emit_widening(Emitter& emitter, const Copy& copy) {
  Source& out = emitter.out;
  const Format& format = copy.src.buffer->type.format();
  const RegisterLayout& layout = emitter.register_layout(copy.dst.buffer);
  const RegisterLayout rows = layout.select({0});
  const int depth = copy.src.shape[1];
  const bool reordered = layout.axes[1].back().kind == Digit::Kind::thread;
  // In order, the four lanes that share a row read the same codes and each picks its pairs. Reordered, each
  // reads a quarter of its own.
  const int count = reordered ? depth / 4 : depth;
  const Expr first_k = reordered ? emitter.thread % 4 * count : 0;
  out.open("");
  out.unroll("round", rows.num_registers(), 1, [&](const Expr& round) {
    const Expr row_step = out.define("row_step", rows.coordinates(0, round)[0]);
    const Expr row = out.define("row", rows.coordinates(emitter.thread, 0)[0] + row_step);
    const auto fetch = [&](const char* name, const Region& part, int per_unit) {
      const Access access(emitter, part.buffer, indices_at(part, {row, first_k / per_unit}),
                          std::max(count / per_unit, 1));
      out.line("{} {};", access.run_type(), name);
      access.load(name);
    };
    fetch("codes", data_region(copy.src), 1);
    fetch("scales", scales_region(copy.src), format.block);
    out.unroll("pair", depth / 8, 1, [&](const Expr& pair) {
      // Pair p goes to the instruction's columns 8 p + 2 lane and the next.
      const Expr word = layout.register_of({row_step, 0}) / 2 + pair * 2;
      out.line("{}.words[{}] = mt::multiply_pairs(", out.name(copy.dst.buffer), out.text(word));
      if (reordered) {
        out.line("    mt::widen_own(codes, {}), mt::widen_scale(scales, 0));", out.text(pair));
      } else {
        out.line("    mt::widen(codes, {}, thread % 4), mt::widen_scale(scales, {}));", out.text(pair),
                 out.text(pair / (format.block / 8)));
      }
    });
  });
  out.close();
  emitter.describe(fmt::format("{}: {} decoded to bfloat16 in registers{}", copy.src.buffer->name,
                               format.name, reordered ? ", with K reordered" : ""));
}

void emit_mma(Emitter& emitter, const Mma& mma) {
  Source& out = emitter.out;
  const MmaInstruction& instruction = *mma.instruction;
  const Region& first = mma.swapped ? mma.b : mma.a;
  const Region& second = mma.swapped ? mma.a : mma.b;
  const bool from_registers = first.buffer->space == Space::fragment;
  const int n = second.shape[0];
  const int steps = first.shape[1] / instruction.k;
  const int groups = emitter.num_threads / instruction.threads;
  const std::string function = wrapper(emitter, instruction, n, from_registers);

  if (from_registers) out.line("mt::pin({}.words);", out.name(first.buffer));
  out.line("mt::pin({});", out.name(mma.acc));
  out.line("mt::wgmma_fence();");
  out.unroll("k", steps, 1, [&](const Expr& step) {
    out.unroll("slab", first.shape[0] / instruction.m / groups, 1, [&](const Expr& slab) {
      const std::string a =
          from_registers
              ? fmt::format("&{}.words[{}]", out.name(first.buffer), out.text((slab * steps + step) * 4))
              : descriptor(emitter, first, (slab * groups + out.verbatim("group")) * instruction.m, step);
      out.line("{}(&{}[{}], {},", function, out.name(mma.acc), out.text(slab * (n / 2)), a);
      out.line("    {}, {});", descriptor(emitter, second, 0, step), mma.clear ? out.text(step > 0) : "true");
    });
  });
  out.line("mt::wgmma_commit();");
  emitter.describe(fmt::format("{}: wgmma.{}, first operand from {}{}", mma.acc->name,
                               ptx_name(instruction, n), from_registers ? "registers" : "shared memory",
                               mma.swapped ? ", operands swapped" : ""));
}

void emit_mma_wait(Emitter& emitter, const MmaWait& wait) {
  emitter.out.line("mt::wgmma_wait<{}>();", wait.pending);
  for (const Buffer& acc : wait.accumulators) emitter.out.line("mt::pin({});", emitter.out.name(acc));
}

}  // namespace microtile::cuda
