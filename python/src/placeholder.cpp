// Tensors that have a type, a shape and a layout but no memory, which is all that compiling needs.
#include <algorithm>
#include <optional>

#include "bindings.hpp"
#include "runtime/shapes.hpp"

namespace microtile::python {
namespace {

using namespace nb::literals;

Tensor without_memory(DType dtype, Shape shape, bool column_major) {
  if (!column_major || shape.size() < 2) return {nullptr, dtype, std::move(shape)};
  std::iter_swap(shape.end() - 2, shape.end() - 1);
  return Tensor(nullptr, dtype, std::move(shape)).T();
}

/// The shape of the array behind a Fractal. A `c0` other than zero is declared by it.
Shape fractal_array_shape(Type type, const Shape& shape, int c0) {
  if (shape.size() < 2) reject("a fractal matrix has rows and columns, got shape {}", shape);
  Shape padded = padded_fractal_shape(shape, c0 != 0 ? c0 : kFractalGroupBits / type.bits());
  if (c0 == 0) return padded;
  padded.insert(padded.end() - 2, padded.back() / c0);
  padded.back() = c0;
  return padded;
}

Operand placeholder(std::string_view type_name, Shape shape, bool column_major, std::optional<int> fractal_c0,
                    std::string_view scale_layout, int axis, bool global_scale) {
  const Type type = parse_type(type_name);
  check_shape(shape);
  if (fractal_c0) shape = fractal_array_shape(type, shape, *fractal_c0);
  if (!type.is_scaled()) return without_memory(type.dtype(), std::move(shape), column_major);

  const Format& format = type.format();
  const ScaleLayout layout = parse_scale_layout(scale_layout);
  const int block_axis = resolve_block_axis(format, shape, axis);
  std::optional<Tensor> factor;
  if (format.two_level && global_scale) factor = without_memory(DType::float32, {}, false);
  return ScaledTensor(
      without_memory(DType::uint8, data_shape(format, shape, block_axis), column_major),
      without_memory(DType::uint8, scales_shape(format, shape, block_axis, layout), column_major), format,
      shape, {factor, layout, axis});
}

}  // namespace

void bind_placeholder(nb::module_& module) {
  module.def("placeholder", placeholder, "type"_a, "shape"_a, nb::kw_only(), "column_major"_a = false,
             "fractal_c0"_a = nb::none(), "scale_layout"_a = "row_major", "axis"_a = -1,
             "global_scale"_a = true);
}

}  // namespace microtile::python
