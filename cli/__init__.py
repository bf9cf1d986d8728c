"""The command line: `commands` parse and call, and `render` prints. The library is imported once a command runs."""
