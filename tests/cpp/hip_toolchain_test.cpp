#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "microtile/error.hpp"
#include "runtime/queue.hpp"
#include "targets/hip/toolchain.hpp"

namespace microtile::hip {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Hip, AMissingRuntimeIsNamed) {
  if (dlopen("libamdhip64.so.7", RTLD_LAZY) != nullptr || dlopen("libamdhip64.so", RTLD_LAZY) != nullptr)
    GTEST_SKIP() << "a HIP runtime is installed";
  EXPECT_THAT([] { Queue(Target::gfx950, Device::hip(), Context{}); },
              ThrowsMessage<DeviceError>(HasSubstr("needs an AMD GPU and the runtime of ROCm 7")));
}

TEST(Hip, ClangGivesACodeObjectAndItsResourcesOrItsLog) {
  try {
    toolchain_gfx950();
  } catch (const DeviceError& missing) {
    GTEST_SKIP() << missing.what();
  }
  const std::string source = R"(
extern "C" __attribute__((global, amdgpu_flat_work_group_size(64, 64))) void k(int* p) {
  volatile __attribute__((shared)) int tile[300];
  volatile int stack[100];
  asm volatile("" ::: "v40", "a9");
  tile[*p] = stack[*p];
})";
  const Compilation built = compile_gfx950("k", source);
  EXPECT_THAT(built.binary, testing::StartsWith("\177ELF"));
  EXPECT_EQ(compile_gfx950("k", source).binary, built.binary);
  KernelReport report;
  read_resources(built.log, report);
  EXPECT_EQ(report.registers, 44 + 10);
  EXPECT_GE(report.spill_bytes, 400);
  EXPECT_EQ(report.shared_bytes, 1200);
  EXPECT_THAT([] { compile_gfx950("k", "int f() { return undeclared; }"); },
              ThrowsMessage<CompileError>(HasSubstr("undeclared")));
}

}  // namespace
}  // namespace microtile::hip
