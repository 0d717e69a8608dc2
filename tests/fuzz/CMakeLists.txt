# Each file of targets/ makes two programs. replay_NAME is a test: it runs the seeds, then a fixed series of
# mutations of them. fuzz_NAME is the same code under libFuzzer, where the build has that.
add_library(fuzz_replay OBJECT replay.cpp)
target_include_directories(fuzz_replay PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_replay PRIVATE ingot_base)

file(GLOB targets CONFIGURE_DEPENDS targets/*.cpp)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_library(target_${name} OBJECT ${source})
  target_include_directories(target_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(target_${name} PUBLIC ingot_server ingot_engine)

  add_executable(replay_${name})
  target_link_libraries(replay_${name} PRIVATE target_${name} fuzz_replay)
  add_test(NAME fuzz_${name} COMMAND replay_${name} tests/fuzz/seeds/${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

  if(INGOT_FUZZED_MODULES)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL)
    target_link_libraries(fuzz_${name} PRIVATE target_${name})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()
