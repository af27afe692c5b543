// What a simulated Ascend kernel and its launcher ask of the library: the hardware's descriptors, which both
// dialects come down to. Both compile this file, the kernel with no other header.
#pragma once

namespace microtile::sim::ascend {

using Size = long long;

/// The kernel's lines are numbered from one more than this, and its headers' lines below.
constexpr int kLinesBeforeBody = 100000;

constexpr int kBlockBytes = 32;
constexpr int kFractalRows = 16;

/// Bits of a core's CTRL register.
namespace ctrl {
/// Three bits hold the type of atomic stores: none, float, half, int16, int32, int8 or bfloat16.
constexpr int kAtomicType = 6;
constexpr int kPassesSpecials = 48;
constexpr int kKeepsFp8Nan = 50;
constexpr int kCastsWrap = 59;
/// kPassesSpecials and kCastsWrap count only with this one.
constexpr int kGlobalModes = 60;
}  // namespace ctrl

/// A core's special registers, which an instruction reads when it is issued.
struct Registers {
  unsigned long long control = 1ULL << ctrl::kGlobalModes;
  /// Where FPC says that the fixpipe's words lie in its buffer. It starts outside.
  Size words = -128;
};

enum class Pipe : unsigned char { scalar, mte2, mte1, m, fix, v, mte3, all };
enum class KernelKind : unsigned char { cube, vector, mixed };
/// The address of a `constant` is its bits.
enum class Space : unsigned char { l1, l0a, l0b, a_scales, b_scales, l0c, fb, ub, global, constant };
/// Numbered as DType is.
enum class Element : unsigned char {
  bit,
  s8,
  u8,
  s16,
  u16,
  s32,
  u32,
  s64,
  f16,
  bf16,
  f32,
  e4m3,
  e5m2,
  e2m1 = 15,
  e8m0 = 17
};

struct Operand {
  Space space;
  Element type;
  Size address;
  /// On the chip, where its tensor or tile ends.
  Size end;
};

/// Runs of bytes between two memories. Pitches count bytes.
struct Bursts {
  Operand dst;
  Operand src;
  Size count;
  Size bytes;
  Size dst_pitch;
  Size src_pitch;
  /// From global memory, runs are written up to the next block. These many bytes after each get the element
  /// `padding`, and the others are left undefined.
  Size padded_bytes;
  unsigned long long padding;
};

/// ND2NZ, or DN2NZ if it transposes. Pitches count bytes, and strides blocks.
struct FractalLoad {
  Operand dst;
  Operand src;
  bool transposes;
  int element_bytes;
  Size count;
  Size n;
  Size d;
  Size line_pitch;
  Size matrix_pitch;
  Size row_stride;
  Size group_stride;
  Size matrix_stride;
};

struct MatrixFill {
  Operand dst;
  Size repeat;
  Size blocks;
  Size gap;
  unsigned pattern;
};

/// L1 to L0A or L0B in fractals of 512 bytes, or to their scale buffers in fractals of 32.
struct OperandLoad {
  Operand dst;
  Operand src;
  Size line_start;
  Size depth_start;
  Size line_step;
  Size depth_step;
  Size src_stride;
  Size dst_stride;
  bool transposes;
};

struct Product {
  Operand c;
  Operand a;
  Operand b;
  Size m;
  Size k;
  Size n;
  bool is_scaled;
  bool clears;
  /// A single row of `a` is then flat, and not part of a fractal.
  bool allows_gemv;
};

/// The fixpipe's modes that have a model. Their numbers are not the device's, but likewise need six bits.
enum QuantMode : unsigned char {
  NoQuant,
  F322F16,
  F322BF16,
  VQF322B8_PRE = 28,
  VQF322F16_PRE,
  VQF322BF16_PRE,
  VQF322F32_PRE,
  VQF322FP8_PRE,
  VREQ8,
  VDEQF16,
  VQS322BF16_PRE
};

/// L0C to global memory or the first vector core's UB.
struct SumStore {
  enum class Order : unsigned char { nz, nd, dn };

  Operand dst;
  Operand src;
  Order order;
  Size m;
  Size n;
  /// In elements, and in rows of 16 sums.
  Size dst_stride;
  Size src_stride;
  QuantMode mode;
  bool relu;
  bool splits_channels;
};

/// An operand of the vector unit. Its rows lie `pitch` bytes apart.
struct Rows {
  Operand at;
  Size pitch;
  /// One element stands for its whole row.
  bool repeats;
};

enum class Rounding : unsigned char { none, nearest_even, floor, ceil, nearest_away, trunc, odd };

/// Of div, exp, log and sqrt. The first two may be off by a unit in the last place.
enum class Accuracy : unsigned char { flushes_subnormals, keeps_subnormals, exact_but_flushes, exact };

/// dst = op(a, b, c), for each element. Operands that `op` does not take are ignored.
struct VectorMap {
  enum class Op : unsigned char {
    // Of one operand. `iota` adds the column to it.
    copy,
    cast,
    iota,
    abs,
    bit_not,
    exp,
    log,
    sqrt,
    // Of two.
    add,
    sub,
    mul,
    div,
    max,
    min,
    bit_and,
    bit_or,
    shift_left,
    shift_right,
    eq,
    ne,
    lt,
    le,
    gt,
    ge,
    // c ? a : b
    select
  };

  Op op;
  Size rows;
  Size columns;
  Rows dst;
  Rows a;
  Rows b;
  Rows c;
  Accuracy accuracy;
  Rounding rounding;
};

/// One result for each row, or else a row of them.
struct VectorReduction {
  VectorMap::Op op;
  Size rows;
  Size columns;
  Rows dst;
  Rows src;
  bool for_each_row;
};

struct VectorGather {
  Size count;
  Operand dst;
  Operand table;
  Operand indices;
  /// What an index counts.
  int index_bytes;
};

/// TQUANT by the OCP rule, of consecutive blocks of 32.
struct VectorQuantization {
  Size count;
  Operand dst;
  Operand scales;
  Operand src;
};

/// The vector unit leaves rubbish in scratch.
struct VectorScratch {
  Operand at;
  Size bytes;
};

/// Each takes the line of the call first.
struct Calls {
  /// Ends the run with a fault.
  void (*refuse)(int, const char* summary);
  void (*check_field)(int, const char* name, Size value, Size least, Size most);

  // The launcher's.
  Size (*allocate)(int, Size bytes);
  void (*release)(int, Size address);
  /// With a `src` of zero, it sets all bytes to `value`.
  void (*copy_rows)(int, Size dst, Size dst_pitch, Size src, Size src_pitch, Size bytes, Size rows,
                    int value);
  void (*launch)(int, KernelKind kind, Size num_blocks, void (*kernel)(const void*), const void* arguments);
  void (*synchronize)(int);

  // The scalar unit's.
  bool (*is_cube_core)(int);
  Size (*block_index)(int);
  Size (*block_count)(int);
  /// Which vector core of a mixed kernel's block.
  Size (*sub_block)(int);
  Registers* (*registers)(int);
  unsigned long long (*read_scalar)(int, Operand from);
  void (*write_scalar)(int, Operand to, unsigned long long bits);
  /// Returns the old bits.
  unsigned (*atomic_max)(int, Operand at, unsigned bits);
  void (*set_flag)(int, Pipe from, Pipe to, Size id);
  void (*wait_flag)(int, Pipe from, Pipe to, Size id);
  void (*set_semaphore)(int, Pipe pipe, Size id);
  void (*wait_semaphore)(int, Pipe pipe, Size id);
  void (*barrier)(int, Pipe pipe);

  // The other pipes'.
  void (*move_bursts)(int, const Bursts&);
  void (*load_fractals)(int, const FractalLoad&);
  void (*fill_matrix)(int, const MatrixFill&);
  void (*load_operand)(int, const OperandLoad&);
  void (*multiply)(int, const Product&);
  void (*store_sums)(int, const SumStore&);
  void (*map)(int, const VectorMap&);
  void (*reduce)(int, const VectorReduction&);
  void (*gather)(int, const VectorGather&);
  void (*quantize)(int, const VectorQuantization&);
  void (*use_scratch)(int, const VectorScratch&);
};

/// What a compiled source exports.
struct Exports {
  const char* target;
  const Calls** calls;
  /// Runs the launcher, and returns its error code. Each parameter is given by its address.
  int (*run)(const void* const* parameters);
};

}  // namespace microtile::sim::ascend
