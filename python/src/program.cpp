// Compiling and launching the tile programs of Python functions.
#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "microtile/export.hpp"
#include "microtile/kernel.hpp"

namespace microtile::python {
namespace {

using namespace nb::literals;

/// The arguments of one call. Their names live as long as it does.
class Arguments {
 public:
  Arguments(nb::tuple names, const nb::list& values) : names_(std::move(names)) {
    list_.reserve(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      list_.emplace_back(nb::cast<std::string_view>(names_[i]), to_argument(values[i]));
    }
  }

  const std::vector<Argument>& list() const { return list_; }

  Device device() const {
    for (const Argument& argument : list_) {
      if (const auto device = argument.device()) return *device;
    }
    return Device::cpu();
  }

 private:
  static Argument to_argument(nb::handle value) {
    if (value.is_none()) return std::nullopt;
    if (nb::isinstance<Fractal>(value)) return nb::cast<const Fractal&>(value);
    return to_operand(value);
  }

  nb::tuple names_;
  std::vector<Argument> list_;
};

// Each call lends its program the function to trace. A reference kept here would close a cycle that Python's
// collector cannot see.
thread_local nb::handle lent_body;
thread_local nb::handle lent_locate;

Program make_program(const std::string& name, const std::string& constants) {
  const auto body = [](std::span<const language::Buffer> buffers) { trace(lent_body, lent_locate, buffers); };
  return {name, Program::Body(body), constants};
}

CompiledKernel compile_program(const Program& program, const Arguments& arguments, nb::handle target,
                               nb::handle body, nb::handle locate) {
  lent_body = body;
  lent_locate = locate;
  return compile(
      program, arguments.list(),
      target.is_none() ? default_target(arguments.device()) : parse_target(text(target, "target")));
}

bool forbids_writing(std::monostate) { return false; }
bool forbids_writing(const Operand& operand) { return is_read_only(operand); }
bool forbids_writing(const Fractal& matrix) { return is_read_only(matrix.array()); }

/// The names of the arguments that the kernel writes, none of which may be read-only.
std::vector<std::string_view> outputs(const CompiledKernel& kernel, const Arguments& arguments) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < arguments.list().size(); ++i) {
    if (!kernel.writes(i)) continue;
    const Argument& argument = arguments.list()[i];
    if (std::visit([](const auto& value) { return forbids_writing(value); }, argument.value)) {
      throw ValueError(
          fmt::format("{}: {} is read-only, but the kernel writes to it", kernel.name(), argument.name));
    }
    names.push_back(argument.name);
  }
  return names;
}

void launch(const CompiledKernel& kernel, const Arguments& arguments, const Caller& caller) {
  const Context context = to_context(caller);
  const nb::gil_scoped_release unlocked;
  kernel.launch(arguments.list(), context);
}

nb::bytes binary_of(const CompiledKernel& kernel) {
  std::string_view binary;
  {
    const nb::gil_scoped_release unlocked;
    binary = kernel.binary();
  }
  return nb::bytes(binary.data(), binary.size());
}

std::string header_of(const CompiledKernel& kernel, nb::handle name) {
  const std::string_view function = name.is_none() ? "" : text(name, "name");
  const nb::gil_scoped_release unlocked;
  return to_cpp(kernel, function);
}

std::string ir_after(const CompiledKernel& kernel, nb::handle pass) {
  return kernel.ir(text(pass, "a pass"));
}

}  // namespace

void bind_programs(nb::module_& module) {
  nb::class_<Fractal>(module, "Fractal").def_static("wrap", [](nb::handle array, const Shape& shape) {
    return Fractal(to_operand(array), shape);
  });

  nb::class_<Arguments>(module, "Arguments")
      .def(nb::init<nb::tuple, const nb::list&>())
      .def_prop_ro("device", [](const Arguments& self) { return to_string(self.device()); });

  nb::class_<Program>(module, "Program")
      .def_static("create", make_program)
      .def("compile", compile_program, "arguments"_a, "target"_a.none(), "body"_a, "locate"_a);

  nb::class_<CompiledKernel>(module, "CompiledKernel")
      .def_prop_ro("name", &CompiledKernel::name)
      .def_prop_ro("target", [](const CompiledKernel& self) { return name(self.target()); })
      .def_prop_ro("ir", [](const CompiledKernel& self) { return self.ir(); })
      .def_prop_ro("passes", &CompiledKernel::passes)
      .def_prop_ro("source", &CompiledKernel::source)
      .def("ir_after", ir_after, "name"_a.none())
      .def("binary", binary_of)
      .def("to_cpp", header_of, "name"_a.none())
      .def("report", &CompiledKernel::report, nb::call_guard<nb::gil_scoped_release>())
      .def("outputs", outputs)
      .def("launch", launch);
}

}  // namespace microtile::python
