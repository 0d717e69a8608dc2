find_package(CLI11 REQUIRED)
# macOS has libedit without a pkg-config file.
find_library(EDIT_LIBRARY edit REQUIRED)

add_subdirectory(terminal)

file(GLOB sources CONFIGURE_DEPENDS *.cpp batch/*.cpp chat/*.cpp)
add_executable(ingot ${sources})
ingot_unite_folders(ingot ${sources})
target_link_libraries(ingot PRIVATE
  ingot_terminal ingot_server ingot_static ingot_base CLI11::CLI11 ${EDIT_LIBRARY})
set_source_files_properties(help.cpp PROPERTIES
  COMPILE_DEFINITIONS $<TARGET_PROPERTY:ingot_engine,INTERFACE_COMPILE_DEFINITIONS>)
# Parsing a dozen arguments needs no speed, and CLI11 is slow to optimize.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0)
