# After `cmake --install` of microtile into PREFIX:
#   cmake -S examples/cpp -B build-example -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-example && build-example/linear && build-example/matmul sim:sm90
cmake_minimum_required(VERSION 3.22)
project(microtile_examples LANGUAGES CXX)

find_package(microtile REQUIRED)

foreach(example linear matmul)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE microtile::microtile)
endforeach()
