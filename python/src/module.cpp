#include <fmt/format.h>

#include <exception>

#include "bindings.hpp"
#include "microtile/kernel.hpp"
#include "microtile/report.hpp"

namespace microtile::python {
namespace {

void bind_errors(nb::module_& module) {
  const auto publish = [](const nb::object& type, const char* doc) {
    type.attr("__module__") = "microtile";
    type.attr("__doc__") = doc;
  };
  publish(nb::exception<CompileError>(module, "CompileError", PyExc_RuntimeError),
          "A kernel cannot be built for its target.");
  publish(nb::exception<SimulationError>(module, "SimulationError", PyExc_RuntimeError),
          "A simulator found a fault in a kernel.");
  publish(nb::exception<DeviceError>(module, "DeviceError", PyExc_RuntimeError),
          "The device, its driver or its compiler is missing, unsupported or reported a failure.");

  // ValueError needs no translator: nanobind raises it for any std::invalid_argument.
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const TypeError& type_error) {
      PyErr_SetString(PyExc_TypeError, type_error.what());
    }
  });
}

std::vector<CompiledKernel> compiled_kernels(const Explanation& explanation) {
  std::vector<CompiledKernel> kernels;
  kernels.reserve(explanation.compiled.size());
  for (const auto& kernel : explanation.compiled) kernels.push_back(*kernel);
  return kernels;
}

void bind_reports(nb::module_& module) {
  const auto print = [](const KernelReport& self) { return to_string(self); };
  nb::class_<KernelReport>(module, "KernelReport", "What the compiler made of one tile program.")
      .def_ro("name", &KernelReport::name)
      .def_ro("constants", &KernelReport::constants, "Compile-time constants, such as the tile sizes.")
      .def_ro("instructions", &KernelReport::instructions, "How data is moved and multiplied.")
      .def_ro("notes", &KernelReport::notes, "Why the kernel misses a faster path.")
      .def_ro("threads", &KernelReport::threads, "Threads in a block; zero on the CPU.")
      .def_ro("shared_bytes", &KernelReport::shared_bytes, "Shared memory of a block; zero on the CPU.")
      .def_ro("stages", &KernelReport::stages, "Depth of the pipeline; zero on the CPU.")
      .def_ro("registers", &KernelReport::registers, "Of each thread; None unless it was assembled.")
      .def_ro("spill_bytes", &KernelReport::spill_bytes, "Stored for want of registers; None likewise.")
      .def("__repr__", print);

  nb::class_<Explanation>(module, "Explanation", "What an operation would run. str() gives the report.")
      .def_prop_ro("target", [](const Explanation& self) { return name(self.target); })
      .def_ro("kernels", &Explanation::kernels, "In the order of their launch.")
      .def_ro("notes", &Explanation::notes, "Why this plan was chosen over a faster one.")
      .def_ro("scratch_bytes", &Explanation::scratch_bytes, "Memory used beyond the operands and the output.")
      .def_prop_ro("_compiled", compiled_kernels)
      .def("__repr__", [](const Explanation& self) { return to_string(self); });
}

nb::tuple format_names() {
  nb::list names;
  for (const Format& format : formats()) names.append(format.name);
  return nb::tuple(names);
}

}  // namespace

nb::tuple to_tuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

std::string_view text(nb::handle value, std::string_view argument) {
  std::string_view result;
  if (!nb::try_cast(value, result)) {
    throw TypeError(fmt::format("{} must be a str, got {}", argument, nb::inst_name(value).c_str()));
  }
  return result;
}

}  // namespace microtile::python

NB_MODULE(_core, module) {
  using namespace microtile::python;
  // Tensors that a framework or a traceback still holds at exit are not leaks worth a message.
  nb::set_leak_warnings(false);
  module.attr("__version__") = MICROTILE_VERSION;
  module.attr("FORMATS") = format_names();
  bind_errors(module);
  bind_reports(module);
  bind_tensor(module);
  bind_scaled_tensor(module);
  bind_calls(module);
  bind_placeholder(module);
  bind_expressions(module);
  bind_builder(module);
  bind_programs(module);
  bind_targets(module);
  bind_checkpoints(module);
}
