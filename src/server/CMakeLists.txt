find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CURL 7.63 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
ingot_module(server ingot_base)
target_link_libraries(ingot_server PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto PkgConfig::UTF8PROC)
set_source_files_properties(http/http.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)
# Beast and Asio are slow to optimize.
set_source_files_properties(http/http.cpp PROPERTIES COMPILE_OPTIONS -O1)
