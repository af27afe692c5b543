// Running a compiler that is a program of its own.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace microtile {

/// Removed with all that it holds. Throws a DeviceError if it cannot be made or written to.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path(const char* file) const { return path_ / file; }
  /// Returns the file's path.
  std::string write(const char* file, const std::string& contents) const;
  /// Empty if there is no such file.
  std::string read(const char* file) const;

 private:
  std::filesystem::path path_;
};

struct Exit {
  /// An errno if the program could not be started.
  int start_error = 0;
  bool succeeded = false;
};

/// No shell sees the words. What the program prints goes to the file `log`.
Exit run_program(const std::vector<std::string>& command, const std::string& log);

}  // namespace microtile
