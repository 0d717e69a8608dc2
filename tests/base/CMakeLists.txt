ingot_tests(base ingot_base failing_new)
