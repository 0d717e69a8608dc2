add_executable(cpu_scaling cpu_scaling.cpp)
target_link_libraries(cpu_scaling PRIVATE ingot_cpu ingot_model)

add_executable(encode_picture encode_picture.cpp)
target_link_libraries(encode_picture PRIVATE ingot_engine)

if(TARGET ingot_cuda)
  add_executable(cuda_products cuda_products.cpp)
  target_include_directories(cuda_products SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(cuda_products PRIVATE ingot_cuda ingot_model)
endif()
