#include <fmt/format.h>

#include <array>

#include "ir/verifier.hpp"
#include "microtile/error.hpp"
#include "passes/passes.hpp"
#include "targets/ascend/emit/emit.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile::ascend {
namespace {

/// Lowers and allocates, with less and less spent on speed until the kernel fits.
Program lower_to_fit(const ir::Kernel& kernel, Dialect dialect) {
  constexpr int kAmple = 48 * 1024;
  constexpr int kScant = 8 * 1024;
  constexpr auto kAllowances =
      std::to_array<Allowance>({{true, kAmple}, {true, kScant}, {false, kAmple}, {false, kScant}});
  for (std::size_t attempt = 0;; ++attempt) {
    const Allowance allowance = kAllowances.at(attempt);
    Program program = lower(kernel, dialect, allowance);
    try {
      allocate(program);
    } catch (const CompileError&) {
      if (attempt + 1 < kAllowances.size()) continue;
      throw;
    }
    std::vector<std::string>& notes = program.kernel.notes;
    if (!allowance.has_rings)
      notes.emplace_back("two copies of its tiles do not fit, so loads do not run ahead");
    if (allowance.scratch_bytes < kAmple)
      notes.emplace_back("its tiles nearly fill UB, so the vector core works in short strips");
    return program;
  }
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

  Program program = lower_to_fit(kernel, dialect);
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
