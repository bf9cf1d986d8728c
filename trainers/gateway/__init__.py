"""An engine's front for agents that know only OpenAI's API: the server, and the programs that call it."""
