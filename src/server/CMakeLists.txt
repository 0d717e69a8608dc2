find_package(Boost 1.74 CONFIG REQUIRED)
find_package(spdlog REQUIRED)
ingot_module(server ingot::ingot ingot_base)
target_link_libraries(ingot_server PRIVATE Boost::headers spdlog::spdlog)
# These instantiate large template libraries, and -O2 doubles their build time for no measurable gain.
set_source_files_properties(http.cpp log.cpp PROPERTIES COMPILE_OPTIONS -O1)
