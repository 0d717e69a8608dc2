ingot_tests(grammar ingot_text)
