ingot_tests(model ingot_model ingot_image interpreter)
