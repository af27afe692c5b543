// The frame of an exported header, and the check that it makes of its arguments.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "export/statements.hpp"
#include "microtile/export.hpp"
#include "runtime/compiled_kernel.hpp"
#include "runtime/offered_binaries.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace exported {
namespace {

constexpr std::string_view kHeader =
    R"(// Written by microtile from the tile program {name}, with the constants {constants}.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <microtile/microtile.hpp>
#include <optional>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace {function}_detail {{

namespace mt = microtile;
namespace T = microtile::language;

inline void trace({buffers}) {{
{body}}}

inline mt::Program make_program();

inline const mt::Program& program() {{
  static const mt::Program program = make_program();
  return program;
}}

}}  // namespace {function}_detail

#pragma GCC diagnostic pop

/// Runs where the tensors are, or on `{target}`. They may have any sizes and layouts.
{descriptions}inline void {function}(
    {parameters}std::optional<microtile::Target> {target} = std::nullopt,
    const microtile::Context& {context} = {{}}) {{
  {function}_detail::program().launch({{{arguments}}}, {target}, {context});
}}

/// The kernel that the same call would run. It needs no device.
inline microtile::CompiledKernel {function}_compile(
    {parameters}microtile::Target {target}) {{
  return microtile::compile({function}_detail::program(), {{{arguments}}}, {target});
}}

inline microtile::Program {function}_detail::make_program() {{
{binary}  return {{{name}, trace, {constants}}};
}}
)";

Expected facts_of(const ir::Buffer& argument) {
  const bool turned = static_cast<bool>(argument->viewed);
  return {argument.dtype().name(), argument.rank(), turned ? -2 : -1, static_cast<bool>(argument->factor)};
}

std::string describe(const Expected& facts) {
  return fmt::format("{} of rank {}{}{}", facts.type, facts.rank,
                     facts.block_axis == -1 ? "" : " with axis=-2",
                     facts.has_global_scale ? " with a global_scale" : "");
}

std::string initializer(const Expected& facts) {
  return fmt::format("{{.type = {}, .rank = {}{}{}}}", string_literal(facts.type), facts.rank,
                     facts.block_axis == -1 ? "" : ", .block_axis = -2",
                     facts.has_global_scale ? ", .has_global_scale = true" : "");
}

/// A string_view of any bytes, over as many lines as they need.
std::string long_literal(std::string_view bytes) {
  constexpr std::size_t kBytesInLine = 32;
  std::string text = "{\"\"";
  for (std::size_t start = 0; start < bytes.size(); start += kBytesInLine)
    text += "\n       " + string_literal(bytes.substr(start, kBytesInLine));
  return fmt::format("{}, {}}}", text, bytes.size());
}

std::string offer(const CompiledKernel& kernel) {
  if (kernel.target() == Target::cpu || hardware(kernel.target()) != kernel.target() ||
      !runtime::backend(kernel.target()).kind)
    return {};
  const Compilation& built = CompiledKernel::State::of(kernel).compilation();
  return fmt::format(
      "  // Machine code for {}, and its compiler's log.\n"
      "  mt::exported::offer_binary(\n      {:#x}U,\n      {},\n      {});\n",
      name(kernel.target()), runtime::source_hash(kernel.source()), long_literal(built.binary),
      long_literal(built.log));
}

}  // namespace

void expect(std::string_view kernel, std::string_view name, const language::Buffer& argument,
            const Expected& expected) {
  if (!argument) reject<TypeError>("{}: {} must be {}, got nothing", kernel, name, describe(expected));
  const Expected given = facts_of(argument);
  // A program that reads a factor reads ones from a tensor that has none.
  if (given.type != expected.type || given.rank != expected.rank || given.block_axis != expected.block_axis ||
      (given.has_global_scale && !expected.has_global_scale)) {
    reject<TypeError>("{}: {} must be {}, got {}: export the kernel again for that", kernel, name,
                      describe(expected), describe(given));
  }
}

}  // namespace exported

std::string to_cpp(const CompiledKernel& kernel, std::string_view function) {
  using exported::string_literal;
  const auto& state = CompiledKernel::State::of(kernel);
  const std::string identifier =
      exported::Identifiers().fresh(std::string(function.empty() ? kernel.name() : function));
  if (!function.empty() && identifier != function) {
    reject("the function's name must be a C++ identifier that is no keyword or macro, such as {}, got {}",
           identifier, string_literal(function));
  }

  exported::Identifiers identifiers;
  std::vector<std::string> names(state.argument_names.size());
  std::vector<std::string> buffers;
  std::vector<std::string> arguments;
  std::string parameters;
  std::string descriptions;
  std::string body;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const ir::Buffer& argument = state.traced.arguments[i];
    if (!argument) continue;
    const std::string& name = names[i] = identifiers.fresh(state.argument_names[i]);
    const std::string label = string_literal(state.argument_names[i]);
    const exported::Expected facts = exported::facts_of(argument);
    buffers.push_back("const T::Buffer& " + name);
    arguments.push_back(fmt::format("{{{}, {}}}", label, name));
    parameters += fmt::format("const microtile::Argument& {},\n    ", name);
    descriptions +=
        fmt::format("///   {}: {}{}\n", name, exported::describe(facts), kernel.writes(i) ? ", written" : "");
    body += fmt::format("  mt::exported::expect({}, {}, {}, {});\n", string_literal(kernel.name()), label,
                        name, exported::initializer(facts));
  }
  body += '\n';
  for (const std::string& line : print_statements(state.traced, names, identifiers))
    body += line.empty() ? "\n" : "  " + line + '\n';

  return fmt::format(
      exported::kHeader, fmt::arg("name", string_literal(kernel.name())),
      fmt::arg("constants", string_literal(state.report.constants)), fmt::arg("function", identifier),
      fmt::arg("buffers", fmt::format("{}", fmt::join(buffers, ", "))), fmt::arg("body", body),
      fmt::arg("descriptions", descriptions), fmt::arg("parameters", parameters),
      fmt::arg("arguments", fmt::format("{}", fmt::join(arguments, ", "))),
      fmt::arg("target", identifiers.fresh("target")), fmt::arg("context", identifiers.fresh("context")),
      fmt::arg("binary", exported::offer(kernel)));
}

}  // namespace microtile
