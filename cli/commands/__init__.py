"""The commands: each parses its flags, calls the library, and hands the result to `render`."""
