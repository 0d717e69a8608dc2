ingot_tests(base ingot_base)
