# Generated kernels are self-contained, so the device headers and the simulators' twins of them are built into
# the library as string literals.
file(GLOB device_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/targets/*/device/*
     ${PROJECT_SOURCE_DIR}/src/sim/*/host/*)
foreach(header IN LISTS device_headers)
  get_filename_component(name ${header} NAME)
  file(READ ${header} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name}.inc CONTENT "R\"cuda(@text@)cuda\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
target_include_directories(microtile PRIVATE ${PROJECT_BINARY_DIR}/embedded)
