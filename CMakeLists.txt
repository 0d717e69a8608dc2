cmake_minimum_required(VERSION 3.22)
project(ingot VERSION 0.1.0 LANGUAGES CXX)

option(INGOT_CUDA "Build the CUDA device if a CUDA compiler is found" ON)
option(INGOT_MLX "Build the MLX device if MLX is found" ON)
option(INGOT_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(INGOT_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
include(cmake/modules.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Lowest layer first: a folder includes only those before it.
foreach(folder base checkpoint plan device/cpu device/cuda device/mlx model text image runtime engine server cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
    add_subdirectory(src/${folder})
  endif()
endforeach()

if(INGOT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
