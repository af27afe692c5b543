// The tile language's values: types, expressions, buffers and regions.
#include "microtile/expr.hpp"

#include <map>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "bindings.hpp"
#include "microtile/language.hpp"

namespace microtile::python {
namespace {

using namespace language;

Expr unary(std::string_view operation, const Expr& a) {
  static const std::map<std::string_view, Expr (*)(const Expr&)> operations = {{"-", operator- },
                                                                                {
                                                                                    "!",
                                                                                    operator!},
                                                                                    {"abs", abs},
                                                                                    {"exp", exp},
                                                                                    {"erf", erf},
                                                                                    {"log", log},
                                                                                    {"rsqrt", rsqrt},
                                                                                    {"sqrt", sqrt},
                                                                                    {"tanh", tanh},
                                                                                    {"round", round},
                                                                                    {"floor", floor},
  };
  return operations.at(operation)(a);
}

Expr binary(std::string_view operation, const Expr& a, const Expr& b) {
  static const std::map<std::string_view, Expr (*)(const Expr&, const Expr&)> operations = {
      {"+", operator+ },
       {"-", operator- },
        {"*", operator* },
         {"/", operator/ }, {"//", floordiv}, {"%", floormod},
          {"<<", operator<< },
           {">>", operator>> },
            {"&", operator& },
             {"|", operator| },
              {"^", operator^ },
               {"==", operator== },
                {"!=", operator!= },
                 {"<", operator<},
                  {"<=", operator<= },
                   {">", operator> },
                    {">=", operator>= },
                     {"&&", operator&& },
                      {
                          "||",
                          operator|| },
                          {"min", min},
                          {"max", max},
                          {"ceildiv", language::ceildiv},
                     };
  return operations.at(operation)(a, b);
}

/// An index, or the start and stop of a range.
using Index = std::variant<Expr, std::pair<Expr, std::optional<Expr>>>;

Region subscript(const Region& region, const std::vector<Index>& indices) {
  std::vector<Subscript> subscripts;
  for (const Index& index : indices) {
    if (const auto* range = std::get_if<1>(&index)) {
      subscripts.emplace_back(range->first, range->second.value_or(Expr()));
    } else {
      subscripts.emplace_back(std::get<Expr>(index));
    }
  }
  return region[subscripts];
}

Element element_at(const Region& origin) { return {origin.buffer, origin.origin}; }

void bind_type(nb::module_& module) {
  nb::class_<Type>(module, "Type")
      .def_static("parse", parse_type)
      .def_prop_ro("name", &Type::name)
      .def_prop_ro("bits", &Type::bits)
      .def_prop_ro("is_integer", [](Type self) { return is_integer(self.dtype()); })
      .def_prop_ro("element", [](Type self) { return name(self.dtype()); })
      .def_prop_ro("blocks", [](Type self) -> std::optional<std::pair<int, std::string_view>> {
        if (!self.is_scaled()) return std::nullopt;
        return std::pair(self.format().block, name(self.format().scale));
      });
}

}  // namespace

void bind_expressions(nb::module_& module) {
  bind_type(module);

  nb::class_<Expr>(module, "Expr")
      .def_static("integer", [](std::int64_t value) { return Expr(value); })
      .def_static("real", [](float value) { return Expr(value); })
      .def_static("unary", unary)
      .def_static("binary", binary)
      .def("select", if_then_else)
      .def("cast", [](const Expr& self, std::string_view dtype) { return cast(parse_dtype(dtype), self); })
      .def("reinterpret",
           [](const Expr& self, std::string_view dtype) { return reinterpret(parse_dtype(dtype), self); })
      .def_prop_ro("dtype", [](const Expr& self) { return name(self.dtype()); })
      .def_prop_ro("constant", &Expr::constant);

  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("dtype", [](const Buffer& self) { return self.dtype().name(); })
      .def_prop_ro("rank", &Buffer::rank)
      .def_prop_ro("block_axis", &Buffer::block_axis)
      .def("with_block_axis", &Buffer::with_block_axis)
      .def("factors",
           [](const Buffer& buffer) {
             return buffer.global_scale() ? std::optional(buffer.global_scale()) : std::nullopt;
           })
      .def("extent", &Buffer::shape)
      .def("data", &Buffer::data)
      .def("scales", &Buffer::scales)
      .def("global_scale", nb::overload_cast<std::vector<Expr>>(&Buffer::global_scale, nb::const_))
      .def("whole", [](const Buffer& self) { return Region(self); });

  nb::class_<Region>(module, "Region")
      .def_ro("shape", &Region::shape)
      .def("subscript", subscript)
      .def("load", [](const Region& self) -> Expr { return element_at(self); })
      .def("store", [](const Region& self, const Expr& value) { element_at(self) = value; })
      .def("atomic_add", [](const Region& self, const Expr& value) { atomic_add(element_at(self), value); })
      .def("atomic_max", [](const Region& self, const Expr& value) { atomic_max(element_at(self), value); });
}

}  // namespace microtile::python
