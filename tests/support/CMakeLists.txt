add_library(failing_new OBJECT failing_new.cpp)
target_include_directories(failing_new PRIVATE ${PROJECT_SOURCE_DIR}/tests)
if(INGOT_SANITIZE STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # That part of the sanitizer holds only an `operator new` of its own, which cannot be replaced.
  target_link_options(failing_new INTERFACE -fno-sanitize-link-c++-runtime)
endif()
