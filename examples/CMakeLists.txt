# Each example is also a test, on a tiny checkpoint.
foreach(name reply stream session)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE ingot::ingot)
  add_test(NAME example_${name} COMMAND example_${name} ${PROJECT_SOURCE_DIR}/tests/fixtures/qwen3 "Name a metal.")
endforeach()
