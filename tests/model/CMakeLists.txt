ingot_tests(model ingot_model)
