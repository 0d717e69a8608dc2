ingot_tests(engine ingot_engine)
if(INGOT_SANITIZE)
  set_source_files_properties(fixtures.cpp PROPERTIES COMPILE_DEFINITIONS INGOT_SANITIZED)
endif()
