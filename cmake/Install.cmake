include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/microtile)
install(TARGETS microtile EXPORT microtile INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/microtile TYPE INCLUDE)
install(EXPORT microtile NAMESPACE microtile:: FILE microtile-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(microtile-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/microtile-config.cmake ${PROJECT_BINARY_DIR}/microtile-config-version.cmake
        DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
