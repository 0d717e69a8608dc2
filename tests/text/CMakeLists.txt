ingot_tests(text ingot_text)
