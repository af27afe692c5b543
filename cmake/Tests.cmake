enable_testing()
find_package(GTest REQUIRED)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE src)
  target_link_libraries(${name} PRIVATE microtile fmt::fmt GTest::gtest_main GTest::gmock)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
add_test_program(microtile_tests ${test_sources})

# A program that links this finds it under the driver's name. Its own folder keeps it from any other.
add_library(stand_in_driver SHARED tests/cpp/driver/stand_in.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
target_compile_features(stand_in_driver PRIVATE cxx_std_20)
target_include_directories(stand_in_driver PRIVATE src)
add_test_program(microtile_driver_tests tests/cpp/driver/driver_test.cpp tests/cpp/stand_ins/results_test.cpp)
target_link_libraries(microtile_driver_tests PRIVATE stand_in_driver)
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(microtile_driver_tests PRIVATE LINKER:--disable-new-dtags)

# Likewise for the HIP runtime.
add_library(stand_in_hip SHARED tests/cpp/hip_runtime/stand_in.cpp)
set_target_properties(stand_in_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY stand_in)
target_compile_features(stand_in_hip PRIVATE cxx_std_20)
add_test_program(microtile_hip_tests tests/cpp/hip_runtime/runtime_test.cpp tests/cpp/stand_ins/results_test.cpp)
target_link_libraries(microtile_hip_tests PRIVATE stand_in_hip)
target_link_options(microtile_hip_tests PRIVATE LINKER:--disable-new-dtags)
