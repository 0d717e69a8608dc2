find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

ingot_module(hub ingot_checkpoint)
target_link_libraries(ingot_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
