find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

ingot_module(base ${ingot_fmt} nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(ingot_base PRIVATE CURL::libcurl OpenSSL::Crypto)
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS -O3)
