#include "targets/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "microtile/error.hpp"

namespace microtile {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "microtile-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    throw DeviceError(fmt::format("cannot make {} to build a kernel in: {}", pattern, std::strerror(errno)));
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const char* file, const std::string& contents) const {
  if (!(std::ofstream(path(file), std::ios::binary) << contents << std::flush))
    throw DeviceError(fmt::format("cannot write {} to build a kernel", path(file)));
  return path(file);
}

std::string TemporaryFolder::read(const char* file) const {
  std::ostringstream contents;
  contents << std::ifstream(path(file), std::ios::binary).rdbuf();
  return contents.str();
}

Exit run_program(const std::vector<std::string>& command, const std::string& log) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {.start_error = error};
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {.succeeded = status == 0};
}

}  // namespace microtile
