if(NOT INGOT_HAS_CUDA)
  return()
endif()

# The CUDA runtime is linked statically and cuBLASLt is opened on demand, so programs start without either.
ingot_module(cuda ingot_cpu ${CMAKE_DL_LIBS})
target_include_directories(ingot_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(ingot_cuda PUBLIC INGOT_HAS_CUDA)
