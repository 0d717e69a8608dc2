find_package(CLI11 REQUIRED)
# macOS has libedit without a pkg-config file.
find_library(EDIT_LIBRARY edit REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ingot ${sources})
target_link_libraries(ingot PRIVATE ingot::ingot ingot_server ingot_base CLI11::CLI11 ${EDIT_LIBRARY})
# Parsing a dozen arguments needs no speed, and CLI11 is slow to optimize.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0)
