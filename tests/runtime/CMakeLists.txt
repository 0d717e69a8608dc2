find_package(rapidcheck REQUIRED)
ingot_tests(runtime ingot_runtime rapidcheck)
set_tests_properties(runtime PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")
