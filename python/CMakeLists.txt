# The GPU's kernels as a static library. setup.py builds this, and links it into the extension.
cmake_minimum_required(VERSION 3.25)
project(convoy_torch_kernels LANGUAGES CUDA)

add_subdirectory(.. convoy)
convoy_add_kernels(TYPES fp32 fp16 bf16 PASSES forward backward_data backward_filter FAMILIES $ENV{CONVOY_FAMILIES})
file(GENERATE OUTPUT definitions.txt CONTENT "$<JOIN:$<TARGET_PROPERTY:convoy::kernels,INTERFACE_COMPILE_DEFINITIONS>, >")
