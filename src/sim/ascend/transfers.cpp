// Moves of bytes and fractals, up to L0A and L0B.
#include <cstring>

#include "sim/ascend/execution.hpp"

namespace microtile::sim::ascend {
namespace {

constexpr int kFractalBytes = kFractalRows * kBlockBytes;

struct Route {
  Space from;
  Space to;
  bool is_cubes;
  Pipe pipe;
  /// Of addresses, pitches and lengths on the chip.
  int unit;
};

constexpr auto kRoutes = std::to_array<Route>({{Space::global, Space::l1, true, Pipe::mte2, kBlockBytes},
                                               {Space::l1, Space::fb, true, Pipe::fix, 128},
                                               {Space::l1, Space::ub, true, Pipe::mte1, kBlockBytes},
                                               {Space::global, Space::ub, false, Pipe::mte2, kBlockBytes},
                                               {Space::ub, Space::global, false, Pipe::mte3, kBlockBytes},
                                               {Space::ub, Space::l1, false, Pipe::mte3, kBlockBytes},
                                               {Space::ub, Space::ub, false, Pipe::v, kBlockBytes}});

const Route* route_of(const Bursts& bursts) {
  return std::find_if(kRoutes.begin(), kRoutes.end(), [&](const Route& route) {
    return route.from == bursts.src.space && route.to == bursts.dst.space;
  });
}

void store_bursts(Execution& run, const Bursts& bursts) {
  // Atomics read the bytes as their own type.
  Operand src = bursts.src;
  Operand dst = bursts.dst;
  if (!run.atomic_type()) dst.type = Element::u8;
  src.type = dst.type;
  const Size count = bursts.bytes * 8 / bits_of(dst.type);
  run.store(dst, 0, bursts.count, count, bursts.dst_pitch,
            run.load(src, 0, bursts.count, count, bursts.src_pitch));
}

/// One matrix of a load, as rows of whole blocks.
std::vector<std::uint8_t> read_matrix(Execution& run, const FractalLoad& load, Size start, Size row_bytes) {
  const int size = load.element_bytes;
  std::vector<std::uint8_t> rows(load.n * row_bytes);
  for (Size line = 0; line < (load.transposes ? load.d : load.n); ++line) {
    const Size bytes = (load.transposes ? load.n : load.d) * size;
    const std::uint8_t* from = run.read(load.src, start + line * load.line_pitch, bytes).values;
    if (!load.transposes) std::memcpy(&rows[line * row_bytes], from, bytes);
    for (Size row = 0; load.transposes && row < load.n; ++row) {
      for (int byte = 0; byte < size; ++byte) rows[row * row_bytes + line * size + byte] = *from++;
    }
  }
  return rows;
}

void load_scales(Execution& run, const OperandLoad& load) {
  run.check_alignment(load.dst, kBlockBytes);
  const Size bytes = load.depth_step * kBlockBytes;
  for (Size line = 0; line < load.line_step; ++line) {
    const Size start = (load.line_start + line) * load.src_stride + load.depth_start;
    const Bytes from = run.read(load.src, start * kBlockBytes, bytes);
    run.move(run.write(load.dst, line * load.dst_stride * kBlockBytes, bytes), from, bytes, load.src);
  }
}

void load_transposed(Execution& run, const OperandLoad& load) {
  const Size group = kBlockBytes * 8 / bits_of(load.src.type);
  const Size rows = load.line_step * kFractalRows;
  const Size columns = load.depth_step * group;
  if (rows % group != 0 || columns % kFractalRows != 0) {
    fail(run.place(),
         "descriptor out of range: a transposed window of {} must be whole squares of {}, got {} x {}",
         name(load.src.type), std::max<Size>(group, kFractalRows), rows, columns);
  }
  const Lanes window =
      run.load(load.src, (load.depth_start * load.src_stride + load.line_start) * kFractalBytes,
               load.depth_step, rows * group, load.src_stride * kFractalBytes);
  Lanes turned(window.size());
  Size lane = 0;
  for (Size first_row = 0; first_row < rows; first_row += group) {
    for (Size column = 0; column < columns; ++column) {
      const Size start = (column / group * rows + first_row) * group + column % group;
      for (Size row = 0; row < group; ++row) turned.take(lane++, window, start + row * group);
    }
  }
  run.store(load.dst, 0, rows / group, columns * group, load.dst_stride * kFractalBytes, turned);
}

}  // namespace

Pipe pipe_of(const Core& core, const Bursts& bursts) {
  const Route* route = route_of(bursts);
  const bool needs_both = bursts.src.space != Space::global && bursts.dst.space != Space::global &&
                          (bursts.src.space == Space::ub) != (bursts.dst.space == Space::ub);
  if (route == kRoutes.end() || route->is_cubes != core.is_cube() ||
      (needs_both && core.block.kind != KernelKind::mixed)) {
    fail({core.block.index, core.number, core.line},
         "illegal instruction: this core has no move from {} to {}", name(bursts.src.space),
         name(bursts.dst.space));
  }
  return route->pipe;
}

void execute(Execution& run, const Bursts& bursts) {
  const int unit = route_of(bursts)->unit;
  run.check_field("the number of bursts", bursts.count, 1, 4095);
  run.check_field("a burst's length in bytes", bursts.bytes, 1, (1 << 21) - 1);
  for (const auto& [operand, pitch] :
       {std::pair(bursts.src, bursts.src_pitch), std::pair(bursts.dst, bursts.dst_pitch)}) {
    if (operand.space == Space::global) {
      if (bursts.count > 1) run.check_field("the pitch in global memory", pitch, 0, (Size{1} << 40) - 1);
      continue;
    }
    run.check_alignment(operand, operand.space == Space::fb ? unit : kBlockBytes);
    if (bursts.count > 1 && pitch % kBlockBytes != 0)
      fail(run.place(), "misaligned bursts: they lie {} bytes apart in {}", pitch, name(operand.space));
  }
  if (bursts.dst.space == Space::global) return store_bursts(run, bursts);

  if (bursts.src.space != Space::global && bursts.bytes % unit != 0)
    fail(run.place(), "misaligned bursts: {} bytes are no multiple of {}", bursts.bytes, unit);
  const Size whole = round_up(bursts.bytes + bursts.padded_bytes, kBlockBytes);
  const Size element_bytes = ceildiv(bits_of(bursts.dst.type), 8);
  for (Size burst = 0; burst < bursts.count; ++burst) {
    const Bytes from = run.read(bursts.src, burst * bursts.src_pitch, bursts.bytes);
    const Bytes to = run.write(bursts.dst, burst * bursts.dst_pitch, whole);
    run.move(to, from, bursts.bytes, bursts.src);
    const Bytes rest = to + bursts.bytes;
    rest.spoil(whole - bursts.bytes);
    rest.define(bursts.padded_bytes);
    for (Size byte = 0; byte < bursts.padded_bytes; ++byte)
      rest.values[byte] = bursts.padding >> byte % element_bytes * 8;
  }
}

void execute(Execution& run, const FractalLoad& load) {
  constexpr Size kLongestPitch = (Size{1} << 40) - 1;
  run.check_operand(load.dst, "the destination", Space::l1, kBlockBytes);
  run.check_field("the number of matrices", load.count, 0, 4095);
  run.check_field("nValue", load.n, 0, 16384);
  run.check_field("dValue", load.d, 0, (1 << 21) - 1);
  run.check_field("the pitch of the source's lines", load.line_pitch, 0, kLongestPitch);
  run.check_field("the pitch of the source's matrices", load.matrix_pitch, 0, kLongestPitch);
  run.check_field("dstNzNStride", load.row_stride, 1, 16384);
  run.check_field("dstNzC0Stride", load.group_stride, 1, 16384);
  run.check_field("the blocks between matrices in L1", load.matrix_stride, 0, 65535);
  if (load.n == 0 || load.d == 0) return;

  const Size groups = ceildiv(load.d * load.element_bytes, kBlockBytes);
  const Size rows_in_run = load.row_stride == 1 ? load.n : 1;
  for (Size matrix = 0; matrix < load.count; ++matrix) {
    const std::vector<std::uint8_t> rows =
        read_matrix(run, load, matrix * load.matrix_pitch, groups * kBlockBytes);
    for (Size group = 0; group < groups; ++group) {
      for (Size first = 0; first < load.n; first += rows_in_run) {
        const Size block = matrix * load.matrix_stride + group * load.group_stride + first * load.row_stride;
        const Bytes to = run.write(load.dst, block * kBlockBytes, rows_in_run * kBlockBytes);
        to.define(rows_in_run * kBlockBytes);
        for (Size row = 0; row < rows_in_run; ++row)
          std::memcpy(to.values + row * kBlockBytes, &rows[((first + row) * groups + group) * kBlockBytes],
                      kBlockBytes);
      }
    }
  }
}

void execute(Execution& run, const MatrixFill& fill) {
  run.check_operand(fill.dst, "the destination", Space::l1, kBlockBytes);
  run.check_field("a fill's repeat", fill.repeat, 0, 32767);
  run.check_field("a fill's blocks", fill.blocks, 0, 32767);
  run.check_field("a fill's gap", fill.gap, 0, 32767);
  const Size count = fill.blocks * kBlockBytes * 8 / bits_of(fill.dst.type);
  for (Size repeat = 0; repeat < fill.repeat; ++repeat) {
    Lanes lanes;
    lanes.codes.assign(count, fill.pattern);
    run.store(fill.dst, repeat * (fill.blocks + fill.gap) * kBlockBytes, 1, count, 0, lanes);
  }
}

void execute(Execution& run, const OperandLoad& load) {
  run.check_operand(load.src, "the source", Space::l1, kBlockBytes);
  run.check_field("the step along M or N", load.line_step, 0, 255);
  run.check_field("the step along K", load.depth_step, 0, 255);
  if (load.line_step == 0 || load.depth_step == 0) return;
  if (load.dst.space == Space::a_scales || load.dst.space == Space::b_scales) return load_scales(run, load);
  run.check_operand(load.dst, "the destination", load.dst.space == Space::l0b ? Space::l0b : Space::l0a,
                    kFractalBytes);
  if (load.transposes) return load_transposed(run, load);
  const Size bytes = load.line_step * kFractalBytes;
  for (Size group = 0; group < load.depth_step; ++group) {
    const Size start = (load.depth_start + group) * load.src_stride + load.line_start;
    const Bytes from = run.read(load.src, start * kFractalBytes, bytes);
    run.move(run.write(load.dst, group * load.dst_stride * kFractalBytes, bytes), from, bytes, load.src);
  }
}

}  // namespace microtile::sim::ascend
