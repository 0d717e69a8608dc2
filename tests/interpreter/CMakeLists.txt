# The plain f32 device that defines what each op means. Every other device is tested against it.
add_library(interpreter STATIC interpreter.cpp plain_ops.cpp)
target_include_directories(interpreter PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(interpreter PUBLIC ingot_plan)
# Tests would take many times as long with the plain ops instrumented.
set_source_files_properties(plain_ops.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
