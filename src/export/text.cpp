#include "export/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <sstream>

namespace microtile::exported {
namespace {

constexpr const char* kReserved =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t "
    "class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float for friend "
    "goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private "
    "protected public register reinterpret_cast requires return short signed sizeof static static_assert "
    "static_cast struct switch template this thread_local throw true try typedef typeid typename typeof "
    "union "
    "unsigned using virtual void volatile wchar_t while xor xor_eq "
    // Macros of the C library and of compilers.
    "alloca assert errno i386 linux offsetof stderr stdin stdout unix "
    // What a header itself refers to.
    "T main microtile mt std";

bool looks_like_macro(std::string_view name) {
  return name.size() > 2 &&
         std::none_of(name.begin(), name.end(), [](char c) { return c >= 'a' && c <= 'z'; });
}

std::string real_literal(float value) {
  if (std::isnan(value))
    return fmt::format("std::bit_cast<float>({:#x}U)", std::bit_cast<std::uint32_t>(value));
  if (std::isinf(value)) return fmt::format("{}std::numeric_limits<float>::infinity()", value < 0 ? "-" : "");
  const std::string digits = fmt::format("{}", value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0F" : "F");
}

}  // namespace

std::string string_literal(std::string_view bytes) {
  std::string text = "\"";
  for (const char byte : bytes) {
    // Two question marks may begin a trigraph.
    if (byte == '"' || byte == '\\' || byte == '?') text += '\\';
    const auto code = static_cast<unsigned char>(byte);
    text += code >= ' ' && code <= '~' ? std::string(1, byte) : fmt::format("\\{:03o}", code);
  }
  return text + '"';
}

std::string literal(DType dtype) {
  return fmt::format("mt::DType::{}", dtype == DType::boolean ? "boolean" : name(dtype));
}

std::string literal(const ir::Expr& constant) {
  const std::int64_t value = constant->integer;
  switch (constant.dtype()) {
    case DType::float32: return real_literal(constant->real);
    case DType::int32: return value == INT32_MIN ? "INT32_MIN" : std::to_string(value);
    case DType::uint32: return fmt::format("{}U", value);
    case DType::int64: return value == INT64_MIN ? "INT64_MIN" : fmt::format("std::int64_t{{{}}}", value);
    default: return fmt::format("T::cast({}, {})", literal(constant.dtype()), value);
  }
}

Identifiers::Identifiers() {
  std::istringstream words(kReserved);
  names_ = ir::Names({std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()});
}

std::string Identifiers::fresh(const std::string& hint) {
  const std::string name = names_.fresh(hint);
  return looks_like_macro(name) ? names_.fresh(name + "_v") : name;
}

}  // namespace microtile::exported
