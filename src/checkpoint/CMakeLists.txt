ingot_module(checkpoint ingot_base)
set_source_files_properties(affine_fit.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math;-ffp-contract=off")
