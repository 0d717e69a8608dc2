# Enables CUDA if it is wanted and a compiler is found, and sets INGOT_HAS_CUDA.
set(INGOT_HAS_CUDA OFF)
if(INGOT_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT INGOT_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Building without the CUDA device")
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
if(NOT nvcc_version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
  message(WARNING "Building without the CUDA device: it needs CUDA 12 or later")
  return()
endif()

# The sm_80 code runs on every 8.x GPU; those after sm_90 compile its PTX.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
enable_language(CUDA)
set(INGOT_HAS_CUDA ON)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has this dialect.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
if(INGOT_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
