ingot_module(checkpoint ingot_base)
set_source_files_properties(gguf/blocks.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
set_source_files_properties(formats/fit.cpp formats/packed_words.cpp views.cpp widening.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
