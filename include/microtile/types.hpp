#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace microtile {

/// The type of one number. `fixed8` is MXINT8's element: a two's-complement byte divided by 64.
enum class DType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  float16,
  bfloat16,
  float32,
  e4m3,
  e5m2,
  e2m3,
  e3m2,
  e2m1,
  fixed8,
  e8m0,
};

enum class Encoding : std::uint8_t { boolean, signed_integer, unsigned_integer, floating, fixed, exponent };

/// Which codes are not finite: none, the all-ones magnitude, or the whole top exponent.
enum class Specials : std::uint8_t { none, nan, ieee };

struct DTypeInfo {
  std::string_view name;
  Encoding encoding;
  int bits;
  // The rest describes real numbers only.
  int mantissa_bits = 0;
  int bias = 0;
  int max_exponent = 0;
  float largest = 0;
  Specials specials = Specials::none;
};

const DTypeInfo& info(DType dtype);
DType parse_dtype(std::string_view name);
bool is_integer(DType dtype);
bool is_real(DType dtype);

/// A block-scaled format: each run of `block` elements shares one scale.
struct Format {
  std::string_view name;
  DType element;
  DType scale;
  int block;
  bool two_level;  ///< A float32 tensor factor may multiply all the scales.
};

std::span<const Format> formats();
const Format& parse_format(std::string_view name);

/// What a tensor or tile holds: plain numbers, or a block-scaled format.
class Type {
 public:
  Type(DType dtype) : dtype_(dtype) {}
  /// `format` must be a row of `formats()`.
  Type(const Format& format) : dtype_(format.element), format_(&format) {}

  bool is_scaled() const { return format_ != nullptr; }
  /// The element type of a scaled type.
  DType dtype() const { return dtype_; }
  /// Only for scaled types.
  const Format& format() const { return *format_; }
  int bits() const { return info(dtype_).bits; }
  std::string_view name() const { return is_scaled() ? format_->name : info(dtype_).name; }
  bool operator==(const Type&) const = default;

 private:
  DType dtype_;
  const Format* format_ = nullptr;
};

/// A format's name or a plain type's.
Type parse_type(std::string_view name);

/// How an MX block's scale follows from its largest magnitude.
enum class ScaleRule : std::uint8_t { floor, ceil, even, rceil };
enum class ScaleLayout : std::uint8_t { row_major, nvidia_128x4, amd_32x8, ascend_zz };
enum class Precision : std::uint8_t { highest, high, fast };
enum class Activation : std::uint8_t { none, relu, gelu, silu };
/// A simulator, such as "sim:sm90", runs its target's generated source on the host. "sm90:sm120" runs
/// sm120's on a Hopper GPU, with a model in place of the block-scaled instruction. "ascend950" is written in
/// AscendC, and "ascend950-pto" in PTO.
enum class Target : std::uint8_t {
  cpu,
  sm90,
  sm120,
  gfx950,
  sim_sm90,
  sim_sm120,
  sim_gfx950,
  sm90_sm120,
  ascend950,
  sim_ascend950,
  ascend950_pto,
  sim_ascend950_pto
};

/// The target whose source this one runs: what follows the colon in its name, or else itself.
Target hardware(Target target);
bool is_simulator(Target target);

// Each parser throws a ValueError that lists the names it knows.
ScaleRule parse_scale_rule(std::string_view name);
ScaleLayout parse_scale_layout(std::string_view name);
Precision parse_precision(std::string_view name);
Activation parse_activation(std::string_view name);
Target parse_target(std::string_view name);

std::string_view name(DType dtype);
std::string_view name(ScaleRule rule);
std::string_view name(ScaleLayout layout);
std::string_view name(Precision precision);
std::string_view name(Activation activation);
std::string_view name(Target target);

constexpr std::int64_t ceildiv(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceildiv(a, b) * b; }

}  // namespace microtile
