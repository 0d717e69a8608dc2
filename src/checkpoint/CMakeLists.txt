find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

ingot_module(checkpoint ingot_base)
target_link_libraries(ingot_checkpoint PRIVATE CURL::libcurl OpenSSL::Crypto)
set_source_files_properties(affine_fit.cpp fp8_fit.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
