ingot_module(plan ingot_checkpoint)
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS -O3)
