# After `cmake --install` of microtile into PREFIX:
#   cmake -S examples/cpp -B build-example -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-example && build-example/linear
cmake_minimum_required(VERSION 3.22)
project(linear LANGUAGES CXX)

find_package(microtile REQUIRED)

add_executable(linear linear.cpp)
target_link_libraries(linear PRIVATE microtile::microtile)
