# The gateway's config under compose. docs/configuration.md lists the keys.
version: 1
timeouts:
  drain: 60
