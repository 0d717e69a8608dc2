ingot_tests(plan ingot_plan)
