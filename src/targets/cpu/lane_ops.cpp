#include "targets/cpu/lane_ops.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "format/encoding.hpp"
#include "targets/cpu/arithmetic.hpp"

namespace microtile::cpu {
namespace {

using ir::Op;
using Loop = void (*)(const Operands&, int, void*);
using Bool = std::uint8_t;

template <class T, auto Function>
void unary(const Operands& operands, int count, void* results) {
  const auto* a = static_cast<const T*>(operands[0]);
  auto* out = static_cast<decltype(Function(T{}))*>(results);
  for (int i = 0; i < count; ++i) out[i] = Function(a[i]);
}

template <class T, auto Function>
void binary(const Operands& operands, int count, void* results) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[1]);
  auto* out = static_cast<decltype(Function(T{}, T{}))*>(results);
  for (int i = 0; i < count; ++i) out[i] = Function(a[i], b[i]);
}

template <class T>
void select(const Operands& operands, int count, void* results) {
  const auto* condition = static_cast<const Bool*>(operands[0]);
  const auto* a = static_cast<const T*>(operands[1]);
  const auto* b = static_cast<const T*>(operands[2]);
  for (int i = 0; i < count; ++i) {
    const T chosen = a[i];
    const T other = b[i];
    static_cast<T*>(results)[i] = condition[i] != 0 ? chosen : other;
  }
}

template <class T>
void broadcast(const Operands& operands, int count, void* results) {
  std::fill_n(static_cast<T*>(results), count, T{*static_cast<const T*>(operands[0])});
}

template <class T>
void ramp(const Operands& operands, int count, void* results) {
  const T first = *static_cast<const T*>(operands[0]);
  for (int i = 0; i < count; ++i) static_cast<T*>(results)[i] = arithmetic::add(first, static_cast<T>(i));
}

template <class T, class Standard, class Result = Bool>
Result apply(T a, T b) {
  return static_cast<Result>(Standard{}(a, b));
}

template <class T, class Result = Bool>
Result is_nonzero(T a) {
  return a != 0 ? 1 : 0;
}

Bool is_zero(Bool a) { return a == 0; }
float exponential(float a) { return std::exp(a); }
float logarithm(float a) { return std::log(a); }
float hyperbolic_tangent(float a) { return std::tanh(a); }
float nearest_whole(float a) { return std::nearbyint(a); }
float whole_below(float a) { return std::floor(a); }
float root(float a) { return std::sqrt(a); }
float reciprocal_root(float a) { return 1 / std::sqrt(a); }

/// Calls `function` with a value of the C++ type that holds `dtype`. Narrow reals are held as their codes.
template <class Function>
Loop with_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float32: return function(float{});
    case DType::int64: return function(std::int64_t{});
    case DType::int32: return function(std::int32_t{});
    case DType::uint32: return function(std::uint32_t{});
    case DType::int16: return function(std::int16_t{});
    case DType::int8: return function(std::int8_t{});
    default: return info(dtype).bits == 16 ? function(std::uint16_t{}) : function(std::uint8_t{});
  }
}

template <class T>
Loop arithmetic_loop(Op op) {
  switch (op) {
    case Op::add: return binary<T, arithmetic::add<T>>;
    case Op::sub: return binary<T, arithmetic::subtract<T>>;
    case Op::mul: return binary<T, arithmetic::multiply<T>>;
    case Op::div: return binary<T, arithmetic::divide<T>>;
    case Op::min: return binary<T, arithmetic::minimum<T>>;
    case Op::max: return binary<T, arithmetic::maximum<T>>;
    case Op::negate: return unary<T, arithmetic::negate<T>>;
    case Op::abs: return unary<T, arithmetic::absolute<T>>;
    case Op::equal: return binary<T, apply<T, std::equal_to<>>>;
    case Op::not_equal: return binary<T, apply<T, std::not_equal_to<>>>;
    case Op::less: return binary<T, apply<T, std::less<>>>;
    case Op::less_equal: return binary<T, apply<T, std::less_equal<>>>;
    default: break;
  }
  if constexpr (std::integral<T>) {
    switch (op) {
      case Op::mod: return binary<T, arithmetic::remainder<T>>;
      case Op::shift_left: return binary<T, arithmetic::shift_left<T>>;
      case Op::shift_right: return binary<T, arithmetic::shift_right<T>>;
      case Op::bit_and: return binary<T, apply<T, std::bit_and<>, T>>;
      case Op::bit_or: return binary<T, apply<T, std::bit_or<>, T>>;
      case Op::bit_xor: return binary<T, apply<T, std::bit_xor<>, T>>;
      default: break;
    }
  }
  throw std::logic_error("the cpu target met an operation on a type that does not have it");
}

LaneOp decode_op(DType from, const MicroKernels& kernels) {
  if (info(from).bits >= 8) {
    return [decoder = kernels.decoder(from)](const Operands& operands, int count, void* results) {
      decoder->decode(static_cast<const std::uint8_t*>(operands[0]), nullptr, count, results);
    };
  }
  return [values = decode_all(from)](const Operands& operands, int count, void* results) {
    const auto* codes = static_cast<const std::uint8_t*>(operands[0]);
    for (int i = 0; i < count; ++i) static_cast<float*>(results)[i] = values[codes[i]];
  };
}

LaneOp cast_op(DType from, DType to, const MicroKernels& kernels) {
  const auto is_narrow = [](DType dtype) { return is_real(dtype) && dtype != DType::float32; };
  if (is_narrow(from) && to == DType::float32) return decode_op(from, kernels);
  if (from == DType::float32 && is_narrow(to)) {
    return [&kernels, to](const Operands& operands, int count, void* results) {
      kernels.encode(to, static_cast<const float*>(operands[0]), count, results);
    };
  }
  if (from == DType::boolean)
    return with_type(to, []<class To>(To) -> Loop { return unary<Bool, is_nonzero<Bool, To>>; });
  return with_type(from, [&]<class From>(From) -> Loop {
    if (to == DType::boolean) return unary<From, is_nonzero<From>>;
    return with_type(to, []<class To>(To) -> Loop { return unary<From, arithmetic::convert<To, From>>; });
  });
}

LaneOp reinterpret_op(DType result) {
  const int bits = info(result).bits;
  return [bits](const Operands& operands, int count, void* results) {
    std::memcpy(results, operands[0], count * ceildiv(bits, 8));
    for (int i = 0; bits < 8 && i < count; ++i) static_cast<std::uint8_t*>(results)[i] &= (1U << bits) - 1;
  };
}

}  // namespace

LaneOp lane_op(Op op, DType operand, DType result, const MicroKernels& kernels) {
  switch (op) {
    case Op::cast: return cast_op(operand, result, kernels);
    case Op::reinterpret: return reinterpret_op(result);
    case Op::select: return with_type(result, []<class T>(T) -> Loop { return select<T>; });
    case Op::logical_and: return binary<Bool, apply<Bool, std::logical_and<>>>;
    case Op::logical_or: return binary<Bool, apply<Bool, std::logical_or<>>>;
    case Op::logical_not: return unary<Bool, is_zero>;
    case Op::exp: return unary<float, exponential>;
    case Op::erf: return unary<float, arithmetic::erf>;
    case Op::sqrt: return unary<float, root>;
    case Op::log: return unary<float, logarithm>;
    case Op::tanh: return unary<float, hyperbolic_tangent>;
    case Op::round: return unary<float, nearest_whole>;
    case Op::floor: return unary<float, whole_below>;
    case Op::rsqrt: return unary<float, reciprocal_root>;
    default: break;
  }
  switch (operand) {
    case DType::float32: return arithmetic_loop<float>(op);
    case DType::int32: return arithmetic_loop<std::int32_t>(op);
    case DType::uint32: return arithmetic_loop<std::uint32_t>(op);
    case DType::int64: return arithmetic_loop<std::int64_t>(op);
    default: throw std::logic_error("the cpu target met arithmetic on a type that was not promoted");
  }
}

LaneOp broadcast_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Loop { return broadcast<T>; });
}

LaneOp ramp_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Loop { return ramp<T>; });
}

}  // namespace microtile::cpu
