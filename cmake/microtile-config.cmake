# The library is static, so a program that uses it links its dependencies too.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(OpenMP COMPONENTS CXX)

include(${CMAKE_CURRENT_LIST_DIR}/microtile-targets.cmake)
