# test_resize.py, which .ci/python runs, reaches the library through this program.
add_executable(convoy_resize_pipe resize_pipe.cpp)
target_link_libraries(convoy_resize_pipe PRIVATE convoy_test_support)
