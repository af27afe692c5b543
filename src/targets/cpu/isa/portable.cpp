// Micro-kernels for any processor, in the 16-byte vectors that the compiler maps onto whatever it has.
#include "targets/cpu/isa/vector_kernels.hpp"

namespace microtile::cpu {
namespace {

struct Portable {
  static constexpr std::string_view kName = "portable";
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 16;
  static constexpr int kStripRows = 6;
  using Floats [[gnu::vector_size(16)]] = float;
  using Integers [[gnu::vector_size(16)]] = std::int32_t;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
  static Floats broadcast(float value) { return Floats{value, value, value, value}; }
  static float sum_lanes(Floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
  static std::int32_t max_lane(Integers v) { return std::max({v[0], v[1], v[2], v[3]}); }

  static Floats evens(Floats x, Floats y) { return Floats{x[0], x[2], y[0], y[2]}; }
  static Floats odds(Floats x, Floats y) { return Floats{x[1], x[3], y[1], y[3]}; }
  static Floats load_quads(Rows rows) { return load<Portable>(rows.data); }

  static bool encode_natively(DType /*dtype*/, const float* /*values*/, int /*count*/,
                              std::uint8_t* /*codes*/) {
    return false;
  }

  template <class Use>
  static auto with_reader(Type type, const Use& use);
};

/// Any 16-bit float: its fields move to their places in a float32, and a product corrects the bias.
class AnyHalfReader {
 public:
  static constexpr std::string_view kName = "shift";
  static constexpr int kBits = 16;

  explicit AnyHalfReader(Type type)
      : shift_(kFloatMantissaBits - info(type.dtype()).mantissa_bits),
        largest_code_(static_cast<int>(encode(type.dtype(), info(type.dtype()).largest))),
        rebias_(float_from_bits((2 * kFloatBias - info(type.dtype()).bias) << kFloatMantissaBits)) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* /*scales*/,
                             Group<Portable>& out) const {
    using Halves [[gnu::vector_size(8)]] = std::int16_t;
    using Floats = Portable::Floats;
    using Integers = Portable::Integers;
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) {
      const auto code = __builtin_convertvector(load<Portable, Halves>(codes + v * sizeof(Halves)), Integers);
      const Integers magnitude = code & 0x7FFF;
      const auto finite = std::bit_cast<Integers>(std::bit_cast<Floats>(magnitude << shift_) * rebias_);
      out[v] = std::bit_cast<Floats>(finite | ((magnitude > largest_code_) & kInfinityBits) |
                                     (code & ~0x7FFFFFFF));
    }
  }

 private:
  int shift_;
  int largest_code_;
  float rebias_;
};

template <class Use>
auto Portable::with_reader(Type type, const Use& use) {
  switch (type.bits()) {
    case 4: return use(LookupReader<Portable, 4>(type));
    case 6: return use(LookupReader<Portable, 6>(type));
    case 8: return use(LookupReader<Portable, 8>(type));
    case 16: return use(AnyHalfReader(type));
    default: return use(Float32Reader<Portable>(type));
  }
}

}  // namespace

const MicroKernels* portable_kernels() {
  static const VectorKernels<Portable> kernels;
  return &kernels;
}

}  // namespace microtile::cpu
