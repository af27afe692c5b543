#include <fmt/format.h>

#include "ir/verifier.hpp"
#include "microtile/error.hpp"
#include "passes/passes.hpp"
#include "targets/ascend/emit/emit.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile::ascend {
namespace {

std::string summary(const CubeInstruction& instruction) {
  return std::visit(
      ir::Overloaded{
          [](const LoadFractals& load) {
            return fmt::format("{}: {} to L1", load.src.array->name, load.order == LoadFractals::Order::nd ? "ND2NZ" : "DN2NZ");
          },
          [](const Multiply& product) {
            if (product.only_zeroes) return std::string();
            return fmt::format("{}: {} {} x {}, m{}n{}k{}", product.acc.at.area->name, product.is_scaled ? "mad_mx" : "mad",
                               name(product.a.at.dtype), name(product.b.at.dtype), product.acc.rows, product.acc.columns,
                               product.a.columns);
          },
          [](const StoreSums& store) {
            constexpr auto kOrders = std::to_array<std::string_view>({"NZ2ND", "NZ2DN", "NZ2NZ"});
            const auto* global = std::get_if<Global>(&store.dst);
            return fmt::format("{}: fixpipe {} to {}, {}", store.src.at.area->name, kOrders.at(static_cast<std::size_t>(store.order)),
                               global != nullptr ? global->array->name : "UB", store.mode());
          },
          [](const MoveBursts& move) {
            return fmt::format("{}: {} to {}", move.src.area->name, name(move.src.area->memory), name(move.dst.area->memory));
          },
          [](const auto&) { return std::string(); }},
      instruction);
}

KernelReport report_of(const Program& program) {
  KernelReport report{.name = program.kernel.name, .notes = program.kernel.notes};
  const auto add = [&](const std::string& line) {
    if (!line.empty() && !ir::contains(report.instructions, line)) report.instructions.push_back(line);
  };
  walk(program.body, [&](const Step& step) {
    if (const auto* cube = step.as<CubeInstruction>()) {
      add(summary(*cube));
    } else if (const auto* vector = step.as<VectorInstruction>()) {
      const Effects effects = effects_of(*vector);
      if (effects.array_read) add(effects.array_read->name + ": rows to UB");
      if (effects.array_written) add(effects.array_written->name + ": rows from UB");
      if (std::holds_alternative<Quantize>(*vector)) add("TQUANT");
    }
  });
  for (const Staging& staging : program.stagings) {
    report.notes.push_back(fmt::format("the launcher copies {} unless its address and strides are multiples of {} bytes",
                                       staging.array->name, staging.alignment));
  }
  const auto is_loaded = [](const Ring& ring) { return ring.filler.pipe == Pipe::mte2; };
  report.stages = std::any_of(program.rings.begin(), program.rings.end(), is_loaded) ? 2 : 0;
  return report;
}

}  // namespace

Generated generate(Dialect dialect, ir::Kernel kernel, const PassObserver& observer) {
  const auto run = [&](std::string_view name, auto pass) {
    kernel = pass(std::move(kernel));
    ir::verify(kernel);
    if (observer) observer(name, kernel);
  };
  run("serialize_splits", passes::serialize_splits);
  run("split_scaled_copies", passes::split_scaled_copies);
  run("simplify", simplify);

  Program program = lower(kernel, dialect, true);
  try {
    allocate(program);
  } catch (const CompileError&) {
    kernel.notes.emplace_back("two copies of its tiles do not fit, so loads do not run ahead");
    program = lower(kernel, dialect, false);
    allocate(program);
  }
  Generated generated{.areas = areas_of(program.body)};
  generated.listings.emplace_back("lower", to_string(program));
  synchronise(program);
  generated.listings.emplace_back("synchronise", to_string(program));
  generated.module = emit(program, dialect);
  generated.module.report = report_of(program);
  return generated;
}

}  // namespace microtile::ascend
