# A program of its own, since it replaces operator new.
ingot_tests(faults ingot_engine failing_new)
set_tests_properties(faults PROPERTIES TIMEOUT 900)
