pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
ingot_module(checkpoint ingot_base PkgConfig::PCRE2)
set_source_files_properties(gguf/blocks.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
set_source_files_properties(formats/fit.cpp formats/packed_words.cpp views.cpp widening.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
