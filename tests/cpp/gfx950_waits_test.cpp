// Every wait and barrier of a generated gfx950 GEMM is needed, and the simulator knows it.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <sstream>

#include "kernels/gemm_program.hpp"
#include "operands.hpp"
#include "runtime/compiled_kernel.hpp"
#include "sim/core/host_code.hpp"
#include "sim/hip/simulation.hpp"

namespace microtile {
namespace {

using kernels::GemmTiles;

struct Case {
  const char* name;
  const char* a;
  const char* b;
  GemmTiles tiles;
  ScaleLayout layout = ScaleLayout::row_major;
};

class Gfx950Waits : public testing::TestWithParam<Case> {};

TEST_P(Gfx950Waits, EachIsNeeded) {
  const Case& test = GetParam();
  // One block takes two tiles, each of more steps than the ring has slots, and the last step is partial.
  const int m = test.tiles.m;
  const int n = 2 * test.tiles.n;
  const int k = (test.tiles.stages + 2) * test.tiles.k - 128;
  kernels::GemmProblem problem{operands::random_operand({1, m, k}, test.a, 1),
                               operands::random_operand({1, n, k}, test.b, 2),
                               operands::floats({1, m, n}, {0})};
  const auto wanted = operands::product(problem.a, problem.b);
  problem.b = std::get<ScaledTensor>(problem.b).with_scale_layout(test.layout);
  Explanation plan;
  launch_gemm(Queue(Target::sim_gfx950, Device::cpu(), plan), problem, test.tiles);
  Module module = CompiledKernel::State::of(*plan.compiled.at(0)).generated->module();

  // One compilation serves all deletions.
  volatile int deleted = -1;
  std::vector<std::string> candidates;
  std::istringstream lines(std::exchange(module.body, {}));
  for (std::string line; std::getline(lines, line); module.body += line + '\n') {
    if (line.find("mt::wait") == std::string::npos && line.find("mt::synchronize") == std::string::npos)
      continue;
    candidates.push_back(line);
    line = fmt::format("if (*(volatile int*){} != {}) {}", reinterpret_cast<std::uintptr_t>(&deleted),
                       candidates.size() - 1, line);
  }
  const hip::Launcher launcher(module);
  const sim::hip::Simulation simulation(launcher,
                                        sim::compile_for_host("gemm", sim::hip::host_source(module)).binary);
  const std::vector<Argument> arguments = {problem.a,    problem.b,    problem.out,  std::nullopt,
                                           std::nullopt, std::nullopt, std::nullopt, std::nullopt};
  const auto run = [&] { simulation.run(runtime::bind_arguments(arguments, Target::sim_gfx950).arrays, 1); };
  run();
  EXPECT_LT(operands::worst_row_error(operands::values_of(problem.out), wanted, n), 1e-6);

  ASSERT_GE(candidates.size(), 4);
  for (int index = 0; index < std::ssize(candidates); ++index) {
    deleted = index;
    EXPECT_THROW(run(), SimulationError) << "number " << index << ":" << candidates[index];
  }
}

INSTANTIATE_TEST_SUITE_P(Library, Gfx950Waits,
                         testing::Values(Case{"scaled",
                                              "mxfp8_e4m3",
                                              "mxfp4",
                                              {.m = 64, .n = 64, .k = 256, .stages = 3, .persistent = true},
                                              ScaleLayout::amd_32x8},
                                         Case{"decoded",
                                              "mxint8",
                                              "nvfp4",
                                              {.m = 64, .n = 64, .k = 128, .stages = 2, .persistent = true}}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace microtile
