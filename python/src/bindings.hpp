// What the parts of the extension module share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "microtile/error.hpp"
#include "microtile/tensor.hpp"

namespace microtile::language {
class Buffer;
}

template <>
struct nanobind::detail::type_caster<microtile::Shape> : list_caster<microtile::Shape, std::int64_t> {};

namespace microtile::python {

namespace nb = nanobind;

/// A framework's current stream, and its allocator or None.
using Caller = std::pair<std::uintptr_t, nb::handle>;

/// The result may be used without the GIL, for as long as the caller's allocator lives.
Context to_context(const Caller& caller);

/// Whether the memory was borrowed from an array that forbids writing.
bool is_read_only(const Operand& operand);

/// `value` is a bound Tensor or ScaledTensor.
Operand to_operand(nb::handle value);

/// Calls `body` with a list of the buffers, and meanwhile lets it use the builder. `locate` returns the file
/// and line that it has reached.
void trace(nb::handle body, nb::handle locate, std::span<const language::Buffer> arguments);

nb::tuple to_tuple(const Shape& shape);

/// The value of a `str` argument. Anything else is refused by the argument's name.
std::string_view text(nb::handle value, std::string_view argument);

void bind_tensor(nb::module_& module);
void bind_scaled_tensor(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_placeholder(nb::module_& module);
void bind_expressions(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_targets(nb::module_& module);
void bind_checkpoints(nb::module_& module);

}  // namespace microtile::python
