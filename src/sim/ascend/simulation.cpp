#include "sim/ascend/simulation.hpp"

#include <sstream>

#include "microtile/error.hpp"
#include "sim/ascend/calls.hpp"
#include "sim/core/host_code.hpp"
#include "targets/parameters.hpp"

namespace microtile::sim::ascend {
namespace {

// Each needs those before it.
constexpr std::string_view kSharedHeaders =
#include "ascend_calls.hpp.inc"

#include "host_builtins.hpp.inc"

#include "host_acl.hpp.inc"
    ;
constexpr std::string_view kAscendcHeaders =
#include "host_ascendc.hpp.inc"

#include "host_ascendc_cube.hpp.inc"

#include "host_ascendc_vector.hpp.inc"
    ;
constexpr std::string_view kPtoHeaders =
#include "host_pto.hpp.inc"

#include "host_pto_cube.hpp.inc"

#include "host_pto_vector.hpp.inc"
    ;

constexpr const char* kExportsSymbol = "simulated_launcher";
/// ACL_ERROR_INVALID_PARAM.
constexpr int kInvalidParameter = 100000;

void replace_all(std::string& line, std::string_view old, std::string_view fresh) {
  for (std::size_t at = 0; (at = line.find(old, at)) != std::string::npos; at += fresh.size())
    line.replace(at, old.size(), fresh);
}

/// A source as standard C++, line for line, and the cores that its kernel runs on.
struct Translation {
  explicit Translation(const std::string& source) {
    std::istringstream lines(source);
    for (std::string line; std::getline(lines, line); text += line + '\n') translate(line);
  }

  void translate(std::string& line) {
    const auto holds = [&](std::string_view part) { return line.find(part) < line.find("//"); };
    // The vendor compiles a kernel once for each kind of core. Here the core decides as it runs.
    if (line.starts_with("#include")) {
      line.clear();
    } else if (line.starts_with("#if defined(__DAV_CUBE__)")) {
      has_cube = is_in_side = true;
      line = "if (::simulated::is_cube_core()) {";
    } else if (line.starts_with("#if defined(__DAV_VEC__)")) {
      has_vector = is_in_side = true;
      line = "if (!::simulated::is_cube_core()) {";
    } else if (line.starts_with("#endif") && std::exchange(is_in_side, false)) {
      line = "}";
    } else if (holds("__global__")) {
      has_cube |= holds(" __cube__ ") || holds(" __mix__(");
      has_vector |= holds(" __vector__ ") || holds(" __mix__(");
    } else if (holds("<<<")) {
      replace_all(line, "<<<", " | ::simulated::Launch(");
      replace_all(line, ">>>", ")");
    }
    // Global addresses are made up.
    replace_all(line, "*reinterpret_cast<__gm__ ", "::simulated::dereference<");
  }

  std::string text;
  bool is_in_side = false;
  bool has_cube = false;
  bool has_vector = false;
};

}  // namespace

std::string host_source(const Module& module, microtile::ascend::Dialect dialect) {
  const Translation body(module.body);
  return fmt::format(R"({}{}
const simulated::KernelKind simulated::kernel_kind = simulated::KernelKind::{};
#line {}
{}
extern "C" __attribute__((visibility("default"))) const simulated::Exports {} = {{
    simulated::kTarget, &simulated::calls, [](const void* const* parameters) {{ return simulated::call({}, parameters); }}}};
)",
                     kSharedHeaders,
                     dialect == microtile::ascend::Dialect::pto ? kPtoHeaders : kAscendcHeaders,
                     !body.has_cube    ? "vector"
                     : body.has_vector ? "mixed"
                                       : "cube",
                     kLinesBeforeBody + 1, body.text, kExportsSymbol, module.entry);
}

Simulation::Simulation(const Module& module, const std::string& binary,
                       std::vector<microtile::ascend::AreaPtr> areas)
    : module_(module),
      exports_(*static_cast<const Exports*>(load_symbol(binary, kExportsSymbol))),
      areas_(std::move(areas)) {
  *exports_.calls = &kCalls;
}

void Simulation::run(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  const DefaultArithmetic arithmetic;
  const std::uint64_t seed = seed_from_environment();
  Machine machine(module_.kernel, arrays, areas_, seed);
  std::vector<const void*> parameters;
  Parameters(module_.kernel).bind(machine.global.mapped(), num_cores, parameters);
  const void* const stream = nullptr;
  parameters.push_back(&stream);
  try {
    const int code = run_launcher(machine, exports_, parameters);
    if (code == kInvalidParameter) {
      throw ValueError(fmt::format("{}: an array's sizes or strides are past what Ascend's transfers take",
                                   module_.kernel.name));
    }
    if (code != 0)
      throw DeviceError(fmt::format("{}: the launcher returned error {}", module_.kernel.name, code));
  } catch (const Fault& fault) {
    const Listing listing(module_.source, module_.body, module_.locations);
    throw SimulationError(
        fmt::format("{}\nin {} on sim:{}, with MICROTILE_SIM_SEED={}",
                    listing.describe(fault, [](const Party& party) { return name_actor(party.place); }),
                    module_.kernel.name, exports_.target, seed));
  }
}

}  // namespace microtile::sim::ascend
