ingot_tests(server ingot_server ingot_engine failing_new)
