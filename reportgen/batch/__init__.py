"""`reportgen batch`: the config file, incremental builds, the outbox and the static site."""
