// The hardware's conversions, with its rounding and saturation modes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "microtile/types.hpp"
#include "sim/ascend/host/ascend_calls.hpp"

namespace microtile::sim::ascend {

inline DType dtype_of(Element type) { return static_cast<DType>(type); }
inline int bits_of(Element type) { return type == Element::bit ? 1 : info(dtype_of(type)).bits; }
inline bool is_float(Element type) { return is_real(dtype_of(type)); }
inline bool is_signed(Element type) { return info(dtype_of(type)).encoding == Encoding::signed_integer; }
inline std::string_view name(Element type) { return info(dtype_of(type)).name; }

/// What a value of CTRL means.
struct Modes {
  explicit Modes(unsigned long long control);

  /// Infinity and overflow then give the largest number, and NaN gives zero.
  bool saturates;
  bool keeps_fp8_nan;
  bool casts_wrap;
};

/// Exact, but for integers of 32 bits.
std::vector<float> to_floats(Element type, std::span<const std::uint32_t> codes);
/// The value of an integer's code.
inline std::int64_t integer_of(std::uint32_t code, int bits, bool is_signed) {
  return is_signed ? static_cast<std::int32_t>(code << (32 - bits)) >> (32 - bits) : std::int64_t{code};
}
/// To a floating type. float32 never saturates, and FP4 always does.
void from_floats(Element type, std::span<const float> values, Rounding rounding, const Modes& modes,
                 std::span<std::uint32_t> codes);
double round_to_whole(double value, Rounding rounding);

}  // namespace microtile::sim::ascend
