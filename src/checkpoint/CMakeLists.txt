ingot_module(checkpoint ingot_base)
