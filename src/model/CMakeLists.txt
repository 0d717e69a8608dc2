ingot_module(model ingot_plan)
# RoPE frequencies are rounded step by step, on every architecture.
set_source_files_properties(layers/rope.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
