# Compiles every block of C++ in the README and the manual. An error names the page and its line.
add_test(NAME Docs.compile
         COMMAND ${CMAKE_COMMAND} -DCONVOY=${PROJECT_SOURCE_DIR} -DNVCC=${CMAKE_CUDA_COMPILER}
                 -DNVCC_VERSION=${CMAKE_CUDA_COMPILER_VERSION} -P ${CMAKE_CURRENT_SOURCE_DIR}/compile.cmake)
