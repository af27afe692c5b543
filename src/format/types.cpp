#include "microtile/types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "microtile/error.hpp"

namespace microtile {
namespace {

// In the order of DType.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"bool", Encoding::boolean, 8},
    {"int8", Encoding::signed_integer, 8},
    {"uint8", Encoding::unsigned_integer, 8},
    {"int16", Encoding::signed_integer, 16},
    {"uint16", Encoding::unsigned_integer, 16},
    {"int32", Encoding::signed_integer, 32},
    {"uint32", Encoding::unsigned_integer, 32},
    {"int64", Encoding::signed_integer, 64},
    {"float16", Encoding::floating, 16, 10, 15, 15, 65504.0F, Specials::ieee},
    {"bfloat16", Encoding::floating, 16, 7, 127, 127, 0x1.FEp127F, Specials::ieee},
    {"float32", Encoding::floating, 32, 23, 127, 127, std::numeric_limits<float>::max(), Specials::ieee},
    {"e4m3", Encoding::floating, 8, 3, 7, 8, 448.0F, Specials::nan},
    {"e5m2", Encoding::floating, 8, 2, 15, 15, 57344.0F, Specials::ieee},
    {"e2m3", Encoding::floating, 6, 3, 1, 2, 7.5F},
    {"e3m2", Encoding::floating, 6, 2, 3, 4, 28.0F},
    {"e2m1", Encoding::floating, 4, 1, 1, 2, 6.0F},
    {"fixed8", Encoding::fixed, 8, 6, 0, 0, 127.0F / 64},
    {"e8m0", Encoding::exponent, 8, 0, 127, 127, 0x1p127F, Specials::nan},
});

constexpr auto kFormats = std::to_array<Format>({
    {"mxfp8_e4m3", DType::e4m3, DType::e8m0, 32, false},
    {"mxfp8_e5m2", DType::e5m2, DType::e8m0, 32, false},
    {"mxfp6_e2m3", DType::e2m3, DType::e8m0, 32, false},
    {"mxfp6_e3m2", DType::e3m2, DType::e8m0, 32, false},
    {"mxfp4", DType::e2m1, DType::e8m0, 32, false},
    {"mxint8", DType::fixed8, DType::e8m0, 32, false},
    {"nvfp4", DType::e2m1, DType::e4m3, 16, true},
});

template <std::size_t N>
using Names = std::array<std::string_view, N>;
constexpr Names<4> kScaleRules = {"floor", "ceil", "even", "rceil"};
constexpr Names<4> kScaleLayouts = {"row_major", "nvidia_128x4", "amd_32x8", "ascend_zz"};
constexpr Names<3> kPrecisions = {"highest", "high", "fast"};
constexpr Names<4> kActivations = {"none", "relu", "gelu", "silu"};
constexpr Names<12> kTargets = {"cpu",       "sm90",          "sm120",         "gfx950",
                                "sim:sm90",  "sim:sm120",     "sim:gfx950",    "sm90:sm120",
                                "ascend950", "sim:ascend950", "ascend950-pto", "sim:ascend950-pto"};

template <class Rows>
std::vector<std::string_view> names_of(const Rows& rows) {
  std::vector<std::string_view> names;
  names.reserve(rows.size());
  for (const auto& row : rows) names.push_back(row.name);
  return names;
}

template <class Index>
Index parse(std::string_view what, std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw ValueError(fmt::format("unknown {} '{}': expected one of {}", what, name, fmt::join(names, ", ")));
  }
  return static_cast<Index>(found - names.begin());
}

std::string_view resolve_alias(std::string_view name) { return name == "mxfp8" ? "mxfp8_e4m3" : name; }

}  // namespace

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

bool is_integer(DType dtype) {
  return info(dtype).encoding == Encoding::signed_integer ||
         info(dtype).encoding == Encoding::unsigned_integer;
}

bool is_real(DType dtype) { return dtype != DType::boolean && !is_integer(dtype); }

std::span<const Format> formats() { return kFormats; }

DType parse_dtype(std::string_view name) {
  static const auto names = names_of(kDTypes);
  return parse<DType>("dtype", name, names);
}

const Format& parse_format(std::string_view name) {
  static const auto names = names_of(kFormats);
  return kFormats[parse<std::size_t>("format", resolve_alias(name), names)];
}

Type parse_type(std::string_view name) {
  static const auto names = [] {
    auto all = names_of(kFormats);
    for (const auto& dtype : kDTypes) all.push_back(dtype.name);
    return all;
  }();
  const auto index = parse<std::size_t>("type", resolve_alias(name), names);
  if (index < kFormats.size()) return kFormats[index];
  return static_cast<DType>(index - kFormats.size());
}

ScaleRule parse_scale_rule(std::string_view name) { return parse<ScaleRule>("rule", name, kScaleRules); }
ScaleLayout parse_scale_layout(std::string_view name) {
  return parse<ScaleLayout>("scale_layout", name, kScaleLayouts);
}
Precision parse_precision(std::string_view name) { return parse<Precision>("precision", name, kPrecisions); }
Activation parse_activation(std::string_view name) {
  return parse<Activation>("activation", name, kActivations);
}
Target parse_target(std::string_view name) { return parse<Target>("target", name, kTargets); }

Target hardware(Target target) {
  const std::size_t colon = name(target).find(':');
  return colon == std::string_view::npos ? target : parse_target(name(target).substr(colon + 1));
}

bool is_simulator(Target target) { return name(target).starts_with("sim:"); }

std::string_view name(DType dtype) { return info(dtype).name; }
std::string_view name(ScaleRule rule) { return kScaleRules[static_cast<std::size_t>(rule)]; }
std::string_view name(ScaleLayout layout) { return kScaleLayouts[static_cast<std::size_t>(layout)]; }
std::string_view name(Precision precision) { return kPrecisions[static_cast<std::size_t>(precision)]; }
std::string_view name(Activation activation) { return kActivations[static_cast<std::size_t>(activation)]; }
std::string_view name(Target target) { return kTargets[static_cast<std::size_t>(target)]; }

}  // namespace microtile
