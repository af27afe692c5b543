#pragma once

#include <string>

namespace microtile {

/// What another compiler made of generated source.
struct Compilation {
  std::string binary;
  std::string log;
};

}  // namespace microtile
