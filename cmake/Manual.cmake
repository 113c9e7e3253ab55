# Installs the manual page and the shell completions, which the program itself writes.
function(tickwise_install_output destination name)
  set(file ${PROJECT_BINARY_DIR}/manual/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
  list(JOIN ARGN " " arguments)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:tickwise>\" ${arguments} OUTPUT_FILE \"${file}\"
                                COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT runtime)
  install(FILES ${file} DESTINATION ${destination} COMPONENT runtime)
endfunction()

if(NOT SKBUILD AND NOT CMAKE_CROSSCOMPILING)
  include(GNUInstallDirs)
  tickwise_install_output(${CMAKE_INSTALL_MANDIR}/man1 tickwise.1 manual)
  tickwise_install_output(${CMAKE_INSTALL_DATADIR}/bash-completion/completions tickwise completions bash)
  tickwise_install_output(${CMAKE_INSTALL_DATADIR}/zsh/site-functions _tickwise completions zsh)
  tickwise_install_output(${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d tickwise.fish completions fish)
endif()
