pkg_check_modules(CMARK_GFM REQUIRED IMPORTED_TARGET libcmark-gfm)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
ingot_module(terminal ingot_base)
target_link_libraries(ingot_terminal PRIVATE PkgConfig::CMARK_GFM PkgConfig::UTF8PROC)
