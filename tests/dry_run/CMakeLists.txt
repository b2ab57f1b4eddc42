# A program of its own, because the linker gives it a stand-in for the CUDA runtime.
add_executable(convoy_dry_run_tests drawn_problem.cpp lowering.cpp paper_gpu.cpp properties.cpp runtime.cpp)
target_link_libraries(convoy_dry_run_tests PRIVATE convoy_test_support GTest::gtest_main)
target_link_options(convoy_dry_run_tests PRIVATE LINKER:@${CMAKE_CURRENT_SOURCE_DIR}/wrapped_functions.txt)
gtest_discover_tests(convoy_dry_run_tests DISCOVERY_MODE PRE_TEST)
