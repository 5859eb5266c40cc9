lockstep_test(cli_test cli)
# The command line can print the build id.
target_link_options(cli_test PRIVATE LINKER:--build-id=sha1)
