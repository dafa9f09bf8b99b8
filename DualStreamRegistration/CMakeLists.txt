set(MODULE_NAME DualStreamRegistration)

file(GLOB_RECURSE MODULE_PYTHON_SCRIPTS CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  "${MODULE_NAME}Lib/*.py"
  "dualstream/*.py"
  )

# Package data, such as the report's template.
file(GLOB_RECURSE MODULE_PYTHON_RESOURCES CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "dualstream/*")
list(FILTER MODULE_PYTHON_RESOURCES EXCLUDE REGEX "\\.pyc?$|/\\.")

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${MODULE_NAME}.py ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

# The macro takes only files below this directory. These are beside it, where the pip package finds them too.
file(GLOB_RECURSE MODULE_DATA CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
  "${PROJECT_SOURCE_DIR}/Resources/*"
  "${PROJECT_SOURCE_DIR}/model_weights/*.safetensors"
  "${PROJECT_SOURCE_DIR}/model_weights/*.md"
  )
# Partially written weights have hidden names.
list(FILTER MODULE_DATA EXCLUDE REGEX "/\\.")
foreach(file IN LISTS MODULE_DATA)
  get_filename_component(directory "${file}" DIRECTORY)
  configure_file("${PROJECT_SOURCE_DIR}/${file}" "${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}/${file}" COPYONLY)
  install(FILES "${PROJECT_SOURCE_DIR}/${file}"
    DESTINATION "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}/${directory}"
    COMPONENT RuntimeLibraries
    )
endforeach()

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
