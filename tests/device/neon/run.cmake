# Cross-compiles the device suite into BUILD, and runs it under qemu.
find_program(compiler aarch64-linux-gnu-g++)
find_program(qemu qemu-aarch64)
find_path(gtest src/gtest-all.cc PATHS /usr/src/googletest/googletest)
if(NOT compiler OR NOT qemu OR NOT gtest)
  message("[  SKIPPED ] NEON is not tested: it needs aarch64-linux-gnu-g++, qemu-aarch64 and GoogleTest's sources")
  return()
endif()

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${BUILD} -G Ninja -DCMAKE_SYSTEM_NAME=Linux
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=${compiler} -DGTEST=${gtest})
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
run(${CMAKE_COMMAND} --build ${BUILD} --parallel ${cores})

# Runs the tests that `filter` names, which must have `set` among their instruction sets on that processor.
function(run_suite processor set filter)
  set(suite ${qemu} -cpu ${processor} ${BUILD}/bin/neon_tests --gtest_filter=${filter})
  run(${suite} --gtest_list_tests OUTPUT_FILE ${BUILD}/list)
  file(STRINGS ${BUILD}/list tests REGEX "/${set} ")
  if(NOT tests)
    message(FATAL_ERROR "${set} was not detected")
  endif()
  run(${suite})
endfunction()

# Sampling runs no kernel.
run_suite(neoverse-n1 neon */neon:-*.Samples*)
# i8mm changes only the quantized products of many rows.
run_suite(max,sve=off,pauth=off neon_i8mm
          *.MatrixUnits*/neon_i8mm:*.QuantizedProducts*/neon_i8mm:*.Extreme*/neon_i8mm:*.ExpertsAndDelta*/neon_i8mm)
# This processor lacks the dot product, and must get by without it.
run(${qemu} -cpu cortex-a53 ${BUILD}/bin/neon_tests --gtest_filter=*PartsOfMixedFormats*:*AnyEvenSize*:-*/cuda*:*/mlx)
