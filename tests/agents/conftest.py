# These need the agents themselves, and a network of their own: `make test-agents` names the folder.
collect_ignore = ["real"]
