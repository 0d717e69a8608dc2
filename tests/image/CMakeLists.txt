ingot_tests(image ingot_image)
