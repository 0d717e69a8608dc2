ingot_module(base ${ingot_fmt} nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS -O3)
