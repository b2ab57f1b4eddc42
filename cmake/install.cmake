include(CMakePackageConfigHelpers)

set(package_dir share/cmake/convoy)
write_basic_package_version_file(convoy-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/convoy DESTINATION include)
install(TARGETS convoy EXPORT convoy-targets)
install(EXPORT convoy-targets NAMESPACE convoy:: DESTINATION ${package_dir})
install(FILES cmake/convoy-config.cmake cmake/convoy-architectures.cmake cmake/convoy-cudnn.cmake cmake/convoy-kernels.cmake
              ${PROJECT_BINARY_DIR}/convoy-config-version.cmake DESTINATION ${package_dir})
install(DIRECTORY cmake/kernels DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION share/doc/convoy)
