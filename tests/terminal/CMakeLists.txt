ingot_tests(terminal ingot_terminal)
