find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(microtile_core NOMINSIZE NB_SUPPRESS_WARNINGS src/array.cpp src/builder.cpp src/calls.cpp
                    src/expr.cpp src/module.cpp src/placeholder.cpp src/program.cpp src/scaled_tensor.cpp
                    src/targets.cpp src/checkpoints.cpp)
set_target_properties(microtile_core PROPERTIES OUTPUT_NAME _core)
set_source_files_properties(src/checkpoints.cpp src/placeholder.cpp src/targets.cpp
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(microtile_core PRIVATE MICROTILE_VERSION="${PROJECT_VERSION}")
target_compile_options(microtile_core PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(microtile_core PRIVATE microtile::microtile fmt::fmt-header-only)
# The module exports its entry point alone, so that it cannot clash with the fmt inside PyTorch.
target_link_options(microtile_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS microtile_core LIBRARY DESTINATION microtile COMPONENT python)
else()
  # Beside the Python sources, which makes this folder usable as PYTHONPATH.
  set_target_properties(microtile_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                  "${CMAKE_CURRENT_SOURCE_DIR}/microtile")
endif()
