# `make test-webui` installs what these need, and names the folder.
collect_ignore = ["browser"]
