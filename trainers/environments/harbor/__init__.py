"""Harbor tasks: a shell in a sandbox, and a verifier that scores what was done in it."""
