pkg_check_modules(IMAGE_CODECS REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libtiff-4>=4.5)
find_package(GIF 5.1 REQUIRED)

ingot_module(image ingot_base)
target_link_libraries(ingot_image PRIVATE PkgConfig::IMAGE_CODECS GIF::GIF)
# Filter weights are rounded step by step, on every architecture.
set_source_files_properties(resize.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
