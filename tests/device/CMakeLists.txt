ingot_tests(device ingot_cpu interpreter failing_new)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
  include(${PROJECT_SOURCE_DIR}/src/device/cpu/kernels/flags.cmake)
  set_source_files_properties(emulated_amx.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off;-fno-sanitize=undefined;${ingot_flags_amx}")
endif()
if(TARGET ingot_cuda)
  target_link_libraries(device_tests PRIVATE ingot_cuda)
  target_compile_definitions(device_tests PRIVATE INGOT_TEST_CUDA)
endif()
if(TARGET ingot_mlx)
  target_link_libraries(device_tests PRIVATE ingot_mlx)
endif()

if(INGOT_SANITIZE)
  return()
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_test(NAME kernel_symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:ingot_cpu>"
                                       -P ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.cmake)
endif()

# On ARM itself the suite above covers NEON.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_test(NAME neon COMMAND ${CMAKE_COMMAND} -DBUILD=${CMAKE_CURRENT_BINARY_DIR}/neon
                             -P ${CMAKE_CURRENT_SOURCE_DIR}/neon/run.cmake)
  set_tests_properties(neon PROPERTIES SKIP_REGULAR_EXPRESSION "NEON is not tested" TIMEOUT 1800)
endif()
