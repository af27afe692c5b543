#include <fmt/format.h>

#include "ir/verifier.hpp"
#include "microtile/error.hpp"
#include "passes/passes.hpp"
#include "targets/ascend/emit/emit.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile::ascend {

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
  for (const Staging& staging : program.stagings) {
    program.kernel.notes.push_back(
        fmt::format("the launcher copies {} unless its address and strides are multiples of {} bytes",
                    staging.array->name, staging.alignment));
  }
  Generated generated{.areas = areas_of(program.body)};
  generated.listings.emplace_back("lower", to_string(program));
  synchronise(program);
  generated.listings.emplace_back("synchronise", to_string(program));
  generated.module = emit(program, dialect);
  return generated;
}

}  // namespace microtile::ascend
