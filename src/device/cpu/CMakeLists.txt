ingot_module(cpu ingot_plan)
# A sum must round the same way in every loop that computes it, so only the kernels' own calls fuse.
target_compile_options(ingot_cpu PRIVATE -ffp-contract=off)

include(kernels/flags.cmake)
if(INGOT_SANITIZE)
  # Unrolled with all checks, a file of kernels takes minutes to compile. The portable ones are the same source.
  set(vector_options -fno-sanitize=undefined)
else()
  set(vector_options -O3)
  set_source_files_properties(kernels/portable.cpp attention.cpp chosen_experts.cpp experts.cpp gated_delta.cpp packed_matrix.cpp
                              PROPERTIES COMPILE_OPTIONS -O3)
endif()
foreach(set ${ingot_instruction_sets_${CMAKE_SYSTEM_PROCESSOR}})
  set_source_files_properties(kernels/${set}.cpp PROPERTIES COMPILE_OPTIONS "${vector_options};${ingot_flags_${set}}")
endforeach()
