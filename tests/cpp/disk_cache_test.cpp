#include "runtime/disk_cache.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace microtile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLog = "0 bytes spilled";
constexpr BuildRequest kRequest{"gemm", "constexpr int stages = 3;", "compiler 1 -O3"};

/// Long enough that writing it takes several steps.
std::string binary_of(const BuildRequest& request) {
  return std::string(request.source) + std::string(1 << 18, '\0') + std::string(request.toolchain);
}

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "microtile-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    directory_ = root_ / "cache";
  }
  void TearDown() override { fs::remove_all(root_); }

  /// Whether the right binary and log came back.
  bool get(const BuildRequest& request) {
    const Compilation found = cached_compilation(directory_, request, [&] {
      ++builds_;
      return Compilation{binary_of(request), kLog};
    });
    return found.binary == binary_of(request) && found.log == kLog;
  }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::directory_iterator(directory_)) {
      if (!entry.path().filename().string().starts_with('.')) found.push_back(entry.path());
    }
    return found;
  }

  static pid_t spawn(const std::function<bool()>& work) {
    const pid_t child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
    return child;
  }

  static int wait_for(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }

  fs::path root_;
  fs::path directory_;
  int builds_ = 0;
};

TEST_F(DiskCache, KeepsSourceBinaryAndLogInANamedFolder) {
  ASSERT_TRUE(get(kRequest));
  ASSERT_EQ(entries().size(), 1);
  const fs::path entry = entries()[0];
  EXPECT_THAT(entry.filename().string(), testing::StartsWith("gemm-"));
  EXPECT_EQ(fs::file_size(entry / "kernel.cu"), kRequest.source.size());
  EXPECT_EQ(fs::file_size(entry / "kernel.cubin"), binary_of(kRequest).size());
  std::string log;
  std::getline(std::ifstream(entry / "compile.log"), log);
  EXPECT_EQ(log, kLog);
}

TEST_F(DiskCache, IsKeyedOnSourceAndToolchainButNotOnOrder) {
  constexpr BuildRequest kNamesake{"gemm", "constexpr int stages = 4;", kRequest.toolchain};
  ASSERT_EQ(wait_for(spawn([&] { return get(kRequest) && get(kNamesake) && builds_ == 2; })), 0);
  EXPECT_TRUE(get(kNamesake));
  EXPECT_TRUE(get(kRequest));
  EXPECT_EQ(builds_, 0);
  EXPECT_TRUE(get({"gemm", "constexpr int stages = 5;", kRequest.toolchain}));
  EXPECT_TRUE(get({"gemm", kRequest.source, "compiler 2 -O3"}));
  EXPECT_EQ(builds_, 2);
}

TEST_F(DiskCache, SurvivesARaceWithAProcessKilledWhileWriting) {
  // A limit on the size of files ends the first process part of the way through the binary.
  const pid_t doomed = spawn([&] {
    const rlimit no_core{0, 0};
    const rlimit small_files{1000, 1000};
    setrlimit(RLIMIT_CORE, &no_core);
    setrlimit(RLIMIT_FSIZE, &small_files);
    std::signal(SIGXFSZ, SIG_DFL);
    return !cached_compilation(directory_, kRequest, [] {
              return Compilation{binary_of(kRequest), kLog};
            }).binary.empty();
  });
  std::vector<pid_t> others;
  others.reserve(15);
  for (int i = 0; i < 15; ++i) {
    others.push_back(spawn([&] {
      return binary_of(kRequest) == cached_compilation(directory_, kRequest, [&] {
                                      // Nothing is published until the doomed process has begun to write, so
                                      // that it cannot hit.
                                      while (!fs::exists(directory_)) usleep(1000);
                                      return Compilation{binary_of(kRequest), kLog};
                                    }).binary;
    }));
  }
  const int status = wait_for(doomed);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
  fs::create_directories(directory_);
  for (const pid_t child : others) EXPECT_EQ(wait_for(child), 0);
  ASSERT_EQ(entries().size(), 1);
  EXPECT_TRUE(get(kRequest));
  EXPECT_EQ(builds_, 0);
}

TEST_F(DiskCache, RebuildsADamagedEntryOnce) {
  ASSERT_TRUE(get(kRequest));
  const fs::path entry = entries().at(0);
  const std::vector<std::function<void(const fs::path&)>> damages = {
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); },
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { std::fstream(file).seekp(7).put('#'); },
      [](const fs::path& file) { fs::remove(file); },
  };
  for (const char* file : {"kernel.cubin", "kernel.cu", "compile.log", "manifest"}) {
    for (const auto& damage : damages) {
      damage(entry / file);
      builds_ = 0;
      EXPECT_TRUE(get(kRequest) && get(kRequest)) << file;
      EXPECT_EQ(builds_, 1) << file;
    }
  }
}

TEST_F(DiskCache, DoesWithoutADirectoryThatCannotBeWritten) {
  std::ofstream(directory_) << "a file stands where the directory should";
  EXPECT_TRUE(get(kRequest) && get(kRequest));
  EXPECT_EQ(builds_, 2);
}

TEST_F(DiskCache, KeepsAnyNameInsideTheDirectory) {
  const std::string name = "../up/" + std::string(1000, 'x');
  const BuildRequest request{name, kRequest.source, kRequest.toolchain};
  EXPECT_TRUE(get(request) && get(request));
  EXPECT_EQ(builds_, 1);
  EXPECT_EQ(entries().size(), 1);
  EXPECT_FALSE(fs::exists(root_ / "up"));
}

}  // namespace
}  // namespace microtile::runtime
