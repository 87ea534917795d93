"""How each coding agent is pointed at a gateway, by its environment and arguments alone."""
