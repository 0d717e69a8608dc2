# The instruction sets of each processor, and what their kernels are compiled with.
set(ingot_instruction_sets_x86_64 avx2 avx512 amx)
set(ingot_instruction_sets_amd64 avx2 avx512 amx)
set(ingot_instruction_sets_aarch64 neon neon_i8mm)
set(ingot_instruction_sets_arm64 neon neon_i8mm)

set(ingot_flags_avx2 -mavx2 -mfma -mf16c)
set(ingot_flags_avx512 ${ingot_flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprfchw)
set(ingot_flags_amx ${ingot_flags_avx512})
# GCC's scheduling before it allocates registers hoists so many loads that the quantized tiles spill.
set(ingot_flags_neon -march=armv8.2-a+dotprod $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(ingot_flags_neon_i8mm -march=armv8.2-a+dotprod+i8mm)
