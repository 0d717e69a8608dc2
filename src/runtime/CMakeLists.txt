ingot_module(runtime ingot_plan)
