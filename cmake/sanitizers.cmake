# INGOT_SANITIZE=address checks memory and undefined behaviour, and =thread checks for data races.
# Assertions are on in both, those of the standard library too.
if(NOT INGOT_SANITIZE)
  return()
endif()

if(INGOT_SANITIZE STREQUAL "address")
  set(sanitizer -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(INGOT_SANITIZE STREQUAL "thread")
  set(sanitizer -fsanitize=thread)
else()
  message(FATAL_ERROR "INGOT_SANITIZE is address or thread, not ${INGOT_SANITIZE}")
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
add_compile_options(${sanitizer})
add_link_options(${sanitizer})

# The modules that read outside input report their coverage to libFuzzer. Kernels would be too slow with it.
if(INGOT_SANITIZE STREQUAL "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(INGOT_FUZZED_MODULES base checkpoint hub model text image server bindings)
endif()
