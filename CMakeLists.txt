cmake_minimum_required(VERSION 3.22)
project(microtile VERSION 0.1.0 LANGUAGES CXX)

option(MICROTILE_TESTS "Build the C++ tests" OFF)
option(MICROTILE_PYTHON "Build the Python extension" OFF)
option(MICROTILE_PRECOMPILE "Precompile the standard headers" OFF)
option(MICROTILE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Scanning needs a tool that a compiler may come without, and there are no modules to find.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Under pip, a system without fmt takes it from the cmeel-fmt wheel, a build requirement.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /cmeel.prefix OUTPUT_VARIABLE wheel_prefixes)
find_package(fmt CONFIG REQUIRED PATHS ${wheel_prefixes})
find_package(OpenMP REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(microtile STATIC ${sources})
add_library(microtile::microtile ALIAS microtile)
set_target_properties(microtile PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(microtile PUBLIC cxx_std_20)
target_include_directories(microtile PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
# Quantized bytes depend on every float operation rounding on its own.
target_compile_options(microtile PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# Position-independent code otherwise inlines no function that a header declares, even in its own file.
target_compile_options(microtile PRIVATE -fno-semantic-interposition)
# At lower levels GCC leaves AVX's upper halves dirty, which slows the code after it many times over.
# GCC 12 crashes on headers that were precompiled at another level.
set_source_files_properties(src/sim/core/products.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(
  src/sim/ascend/execution.cpp src/sim/ascend/multiply.cpp src/sim/ascend/numbers.cpp src/sim/ascend/vector.cpp
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
# A wheel carries fmt inside it. Other builds take the shared library, and compile faster for it.
if(SKBUILD)
  target_link_libraries(microtile PRIVATE fmt::fmt-header-only)
else()
  target_link_libraries(microtile PRIVATE fmt::fmt)
endif()
target_link_libraries(microtile PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
include(cmake/DeviceHeaders.cmake)
include(cmake/Install.cmake)

if(MICROTILE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(microtile PUBLIC ${sanitizers} -fno-omit-frame-pointer)
  target_compile_definitions(microtile PUBLIC _GLIBCXX_ASSERTIONS)
  target_link_options(microtile PUBLIC ${sanitizers})
endif()

if(MICROTILE_PYTHON)
  add_subdirectory(python)
endif()

if(MICROTILE_TESTS)
  include(cmake/Tests.cmake)
endif()

if(MICROTILE_PRECOMPILE)
  include(cmake/Precompile.cmake)
endif()
