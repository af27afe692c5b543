// The operations, each bound to its arguments first and then either run or explained.
#include <fmt/format.h>

#include <optional>
#include <variant>

#include "bindings.hpp"
#include "microtile/ops.hpp"

namespace microtile::python {
namespace {

using namespace nb::literals;

struct Quantize {
  Tensor input;
  const Format* format;
  QuantizeOptions options;

  Operand run() const { return quantize(input, *format, options); }
  Explanation describe() const { return explain(quantize, input, *format, options); }
};

struct Dequantize {
  ScaledTensor input;
  DType dtype;
  DequantizeOptions options;

  Operand run() const { return dequantize(input, dtype, options); }
  Explanation describe() const { return explain(dequantize, input, dtype, options); }
};

struct Gemm {
  Operand input;
  Operand weight;
  GemmOptions options;

  Operand run() const { return gemm(input, weight, options); }
  Explanation describe() const { return explain(gemm, input, weight, options); }
};

struct GroupedGemm : Gemm {
  Tensor offsets;

  Operand run() const { return grouped_gemm(input, weight, offsets, options); }
  Explanation describe() const { return explain(grouped_gemm, input, weight, offsets, options); }
};

template <class Value>
std::optional<Value> parse_optional(Value (*parse)(std::string_view), nb::handle value,
                                    std::string_view argument) {
  if (value.is_none()) return std::nullopt;
  return parse(text(value, argument));
}

/// A framework's dtype may be one that the library has no name for. `choices` are those that the call takes.
template <class Value>
Value parse_result_type(Value (*parse)(std::string_view), std::string_view type, std::string_view argument,
                        std::string_view choices) {
  try {
    return parse(type);
  } catch (const ValueError&) {
    throw TypeError(fmt::format("{} must be {}, got {}", argument, choices, type));
  }
}

std::optional<Type> to_out_dtype(std::optional<std::string_view> type) {
  if (!type) return std::nullopt;
  return parse_result_type(parse_type, *type, "out_dtype", "float32, float16, bfloat16 or an MX format");
}

std::optional<Operand> to_destination(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  Operand out = to_operand(value);
  if (is_read_only(out)) throw ValueError("gemm: out is read-only, and must be writable");
  return out;
}

Quantize bind_quantize(const Tensor& x, nb::handle format, nb::handle rule,
                       std::optional<std::variant<float, Tensor>> global_scale, int axis, nb::handle target) {
  return {x,
          &parse_format(text(format, "format")),
          {.rule = parse_optional(parse_scale_rule, rule, "rule"),
           .global_scale = std::move(global_scale),
           .axis = axis,
           .target = parse_optional(parse_target, target, "target")}};
}

Dequantize bind_dequantize(const ScaledTensor& q, std::string_view dtype, nb::handle target) {
  return {q,
          parse_result_type(parse_dtype, dtype, "dtype", "float32, float16 or bfloat16"),
          {.target = parse_optional(parse_target, target, "target")}};
}

Gemm bind_gemm(nb::handle a, nb::handle b, std::optional<Tensor> bias, nb::handle activation,
               std::optional<std::string_view> out_dtype, nb::handle out, bool accumulate,
               nb::handle precision, nb::handle target) {
  return {
      to_operand(a),
      to_operand(b),
      {.bias = std::move(bias),
       .activation = parse_optional(parse_activation, activation, "activation").value_or(Activation::none),
       .out_dtype = to_out_dtype(out_dtype),
       .out = to_destination(out),
       .accumulate = accumulate,
       .precision = parse_precision(text(precision, "precision")),
       .target = parse_optional(parse_target, target, "target")}};
}

template <class Call>
void bind_call(nb::module_& module, const char* class_name) {
  const auto run = [](Call& self, const Caller& caller) {
    self.options.context = to_context(caller);
    const nb::gil_scoped_release unlocked;
    return self.run();
  };
  nb::class_<Call>(module, class_name)
      .def("run", run)
      .def("explain", &Call::describe, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_calls(nb::module_& module) {
  bind_call<Quantize>(module, "Quantize");
  bind_call<Dequantize>(module, "Dequantize");
  bind_call<Gemm>(module, "Gemm");
  bind_call<GroupedGemm>(module, "GroupedGemm");
  module.def("grouped", [](const Gemm& call, const Tensor& offsets) { return GroupedGemm{call, offsets}; });
  module.def("quantize", bind_quantize, "x"_a, "format"_a.none(), "rule"_a.none(), "global_scale"_a.none(),
             "axis"_a, "target"_a.none());
  module.def("dequantize", bind_dequantize, "q"_a, "dtype"_a, "target"_a.none());
  module.def("gemm", bind_gemm, "a"_a, "b"_a, "bias"_a.none(), "activation"_a.none(), "out_dtype"_a.none(),
             "out"_a.none(), "accumulate"_a, "precision"_a.none(), "target"_a.none());
}

}  // namespace microtile::python
