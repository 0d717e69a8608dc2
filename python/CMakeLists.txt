find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")  # nanobind's sources are not held to our warnings.
nanobind_add_module(ingot_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN ingot module.cpp)
get_directory_property(warnings DIRECTORY ${PROJECT_SOURCE_DIR} COMPILE_OPTIONS)
target_compile_options(ingot_python PRIVATE ${warnings})
target_link_libraries(ingot_python PRIVATE ingot_bindings ingot_static)
set(entry_point PyInit__core)
ingot_export_only(ingot_python INGOT_PYTHON entry_point)

# The build folder gets the layout of the wheel, so that the tests can import the package from there.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ingot)
set_target_properties(ingot_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
if(SKBUILD)
  install(TARGETS ingot_python DESTINATION ingot)
  install(TARGETS ingot DESTINATION ingot/bin)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS ingot/*.py* ingot/py.typed)
  foreach(source ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    get_filename_component(name ${source} NAME)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
