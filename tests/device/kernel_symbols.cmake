# Fails if kernels for a wide instruction set export anything but their table. The linker could give an inline
# function from there to code that must run on any processor.
list(FILTER OBJECTS INCLUDE REGEX "/kernels/(amx|avx|neon)")
execute_process(COMMAND ${NM} --defined-only --extern-only --demangle ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
if(NOT listing MATCHES "Kernels\n" OR listing MATCHES "[0-9a-f] [TW] [^\n]*")
  message(FATAL_ERROR "expected kernel tables and no function, found:\n${listing}")
endif()
