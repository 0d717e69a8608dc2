find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

ingot_module(base ${ingot_fmt} nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(ingot_base PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::UTF8PROC)
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS -O3)
