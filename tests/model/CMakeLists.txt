ingot_tests(model ingot_engine interpreter)
