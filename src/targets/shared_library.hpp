#pragma once

#include <dlfcn.h>

namespace microtile {

/// Points `function` at a symbol of a library opened with dlopen, and returns whether it was there.
template <class Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace microtile
