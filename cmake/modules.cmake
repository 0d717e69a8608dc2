# Compiles each folder of a target as one unit, which is three times as fast as a file at a time. So the names
# that are private to a file must differ within its folder. A file with options of its own stays apart.
function(ingot_unite_folders target)
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  # GCC takes a source that the unit includes for a header, whose private types would be a mistake.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

# ingot_module(NAME LIBRARIES...): the static library ingot_NAME, from the sources under this folder.
function(ingot_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
  add_library(ingot_${name} STATIC ${sources})
  target_include_directories(ingot_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ingot_${name} PUBLIC ${ARGN})
  ingot_unite_folders(ingot_${name} ${sources})
  if(name IN_LIST INGOT_FUZZED_MODULES)
    target_compile_options(ingot_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

# ingot_tests(NAME LIBRARIES...): the GoogleTest program NAME_tests, from the sources under this folder.
function(ingot_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name}_tests PRIVATE -O0)
  ingot_unite_folders(${name}_tests ${sources})
  # Tests find their fixtures relative to the project's root.
  add_test(NAME ${name} COMMAND ${name}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
