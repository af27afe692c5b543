cmake_minimum_required(VERSION 3.22)
project(microtile VERSION 0.1.0 LANGUAGES CXX)

option(MICROTILE_TESTS "Build the C++ tests" OFF)
option(MICROTILE_PYTHON "Build the Python extension" OFF)

find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(microtile STATIC ${sources})
add_library(microtile::microtile ALIAS microtile)
set_target_properties(microtile PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(microtile PUBLIC cxx_std_20)
target_include_directories(microtile PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
# Quantized bytes depend on every float operation rounding on its own.
target_compile_options(microtile PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
target_link_libraries(microtile PRIVATE fmt::fmt OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
include(cmake/DeviceHeaders.cmake)

if(MICROTILE_PYTHON)
  add_subdirectory(python)
endif()

if(MICROTILE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(microtile_tests ${test_sources})
  target_include_directories(microtile_tests PRIVATE src)
  target_link_libraries(microtile_tests PRIVATE microtile fmt::fmt GTest::gtest_main GTest::gmock)
  add_test(NAME microtile_tests COMMAND microtile_tests)
endif()
