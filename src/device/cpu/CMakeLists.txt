ingot_module(cpu ingot_plan)
# A sum must round the same way in every loop that computes it, so only the kernels' own calls fuse.
target_compile_options(ingot_cpu PRIVATE -ffp-contract=off)

include(kernels/flags.cmake)
if(NOT INGOT_SANITIZE)  # Instrumented and fully unrolled, a file of kernels takes minutes to compile.
  set(optimize -O3)
endif()
foreach(set portable ${ingot_instruction_sets_${CMAKE_SYSTEM_PROCESSOR}})
  set_source_files_properties(kernels/${set}.cpp PROPERTIES COMPILE_OPTIONS "${optimize};${ingot_flags_${set}}")
endforeach()
set_source_files_properties(attention.cpp experts.cpp gated_delta.cpp packed_matrix.cpp PROPERTIES
  COMPILE_OPTIONS "${optimize}")
