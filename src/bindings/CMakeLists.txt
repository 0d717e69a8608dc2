ingot_module(bindings ingot_base)
# A few options need no speed, and the JSON library is slow to optimize.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O1)
