#pragma once

#include <string>
#include <vector>

#include "targets/ascend/emit/source.hpp"
#include "targets/ascend/program.hpp"

namespace microtile::ascend {

/// What the functions of one translation unit share.
struct Unit {
  explicit Unit(const Program& program) : program(program), where(program.kernel.where) {}

  /// A distance in bytes between the lines of a transfer, which the launcher knows, and the most that its
  /// descriptor holds.
  struct PitchLimit {
    Expr pitch;
    std::int64_t most;
  };

  const Program& program;
  /// Of the step that is being written.
  ir::Location where;
  Names names;
  std::vector<PitchLimit> pitch_limits;
  /// Declarations that come before the functions.
  std::vector<std::string> constants;
  /// For the report.
  std::vector<std::string> instructions;
  /// Those that the cores name.
  std::vector<Buffer> arrays;
};

/// An array's pointer, or a variable.
struct Parameter {
  Buffer array;
  Expr variable;
};
using ParameterList = std::vector<Parameter>;

const std::string& name_of(const Parameter& parameter, Names& names);
/// In the order of a Module's.
ParameterList all_parameters(const ir::Kernel& kernel);
/// Writes `head(parameters) {`. `last` may declare one more.
void open_function(Lines& out, Names& names, const std::string& head, const ParameterList& parameters,
                   std::string_view pointer_type, const std::string& last = "");
/// Writes `callee(arguments);`.
void write_call(Lines& out, Names& names, const std::string& callee, const ParameterList& arguments);

/// Whether the launcher may have to copy an array.
bool stages_arrays(const Unit& unit);
/// The host function `entry`, which launches `kernel` with `arguments`.
Source write_launcher(Unit& unit, const std::string& entry, const std::string& kernel,
                      const ParameterList& arguments);

}  // namespace microtile::ascend
