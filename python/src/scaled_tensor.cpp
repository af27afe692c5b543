#include <fmt/format.h>

#include <optional>
#include <vector>

#include "bindings.hpp"
#include "microtile/ops.hpp"

namespace microtile::python {
namespace {

using namespace nb::literals;

/// Bytes, and the element type that their array declared for them, if any.
using Bytes = std::pair<Tensor, std::optional<std::string_view>>;

const Tensor& holding(DType expected, const Bytes& bytes, std::string_view argument, const Format& format) {
  if (bytes.second && parse_dtype(*bytes.second) != expected) {
    throw TypeError(fmt::format("ScaledTensor: {} has a dtype that holds {}, but {} needs {} or uint8",
                                argument, *bytes.second, format.name, name(expected)));
  }
  return bytes.first;
}

ScaledTensor wrap(const Bytes& data, const Bytes& scales, nb::handle format_name, Shape shape,
                  std::optional<Tensor> global_scale, nb::handle scale_layout, int axis) {
  const Format& format = parse_format(text(format_name, "format"));
  return {holding(format.element, data, "data", format),
          holding(format.scale, scales, "scales", format),
          format,
          std::move(shape),
          {std::move(global_scale), parse_scale_layout(text(scale_layout, "scale_layout")), axis}};
}

ScaledTensor with_scale_layout(const ScaledTensor& self, nb::handle layout_name, const Caller& caller) {
  const ScaleLayout layout = parse_scale_layout(text(layout_name, "scale_layout"));
  const nb::gil_scoped_release unlocked;
  return self.with_scale_layout(layout, to_context(caller));
}

ScaledTensor to_device(const ScaledTensor& self, std::optional<int> gpu_index, bool is_hip,
                       const Caller& caller) {
  const nb::gil_scoped_release unlocked;
  const Device::Kind kind = is_hip ? Device::Kind::hip : Device::Kind::cuda;
  return self.to(gpu_index ? Device{kind, *gpu_index} : Device::cpu(), to_context(caller));
}

ScaledTensor join(const std::vector<ScaledTensor>& parts, const Caller& caller) {
  const nb::gil_scoped_release unlocked;
  return concatenate(parts, to_context(caller));
}

}  // namespace

void bind_scaled_tensor(nb::module_& module) {
  constexpr auto copy = nb::rv_policy::copy;
  nb::class_<ScaledTensor>(module, "ScaledTensor")
      .def_prop_ro("data", &ScaledTensor::data, copy)
      .def_prop_ro("scales", &ScaledTensor::scales, copy)
      .def_prop_ro("global_scale", &ScaledTensor::global_scale, copy)
      .def_prop_ro("format", [](const ScaledTensor& self) { return self.format().name; })
      .def_prop_ro("shape", [](const ScaledTensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("scale_layout", [](const ScaledTensor& self) { return name(self.scale_layout()); })
      .def_prop_ro("axis", &ScaledTensor::axis)
      .def_prop_ro("device", [](const ScaledTensor& self) { return to_string(self.device()); })
      .def("with_scale_layout", with_scale_layout, "layout"_a.none(), "caller"_a)
      .def("to", to_device, "gpu_index"_a.none(), "is_hip"_a, "caller"_a)
      .def("transpose", &ScaledTensor::T)
      .def("slice", &ScaledTensor::slice)
      .def("select", &ScaledTensor::operator[]);
  module.def("wrap", wrap, "data"_a, "scales"_a, "format"_a.none(), "shape"_a, "global_scale"_a.none(),
             "scale_layout"_a.none(), "axis"_a);
  module.def("concatenate", join);
}

}  // namespace microtile::python
