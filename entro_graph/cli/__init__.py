"""The `entro-graph` command. Heavy imports stay inside the commands, so that `--help` is quick."""
