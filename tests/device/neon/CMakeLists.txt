# The CPU device and its suite alone, needing no library for the target. See run.cmake.
cmake_minimum_required(VERSION 3.22)
project(ingot_neon LANGUAGES CXX)

get_filename_component(root ../../.. ABSOLUTE)
include(${root}/cmake/toolchain.cmake)
include(${root}/cmake/modules.cmake)
include_directories(${root}/include ${root}/src ${root}/tests)
include_directories(SYSTEM ${GTEST} ${GTEST}/include)
add_compile_definitions(FMT_HEADER_ONLY)
# What the suite never calls is dropped, with its references to the rest of ingot.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)

file(GLOB plan CONFIGURE_DEPENDS ${root}/src/plan/*.cpp)
add_library(ingot_plan STATIC ${plan} ${root}/src/base/fail.cpp ${root}/src/base/numbers.cpp
            ${root}/src/base/system.cpp ${root}/src/checkpoint/weight.cpp ${root}/src/checkpoint/random_weight.cpp
            ${root}/src/checkpoint/views.cpp)
add_subdirectory(${root}/src/device/cpu cpu)
target_compile_options(ingot_plan PRIVATE -O1)
add_subdirectory(${root}/tests/interpreter interpreter)
target_compile_options(ingot_cpu PRIVATE -O1)

file(GLOB tests CONFIGURE_DEPENDS ../*.cpp)
add_executable(neon_tests ${tests} ${root}/tests/support/failing_new.cpp
               ${GTEST}/src/gtest-all.cc ${GTEST}/src/gtest_main.cc)
ingot_unite_folders(neon_tests ${tests})
target_link_libraries(neon_tests PRIVATE ingot_cpu interpreter -static -pthread)
