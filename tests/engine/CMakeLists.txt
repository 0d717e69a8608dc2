ingot_tests(engine ingot_engine)
