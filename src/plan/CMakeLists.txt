ingot_module(plan ingot_checkpoint)
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS -O3)
# Only tests run the plain ops, and would take many times as long with them instrumented.
set_source_files_properties(plain_ops.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
