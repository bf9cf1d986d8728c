"""The command line: parse, call, print. The rest is imported only once a command runs."""
