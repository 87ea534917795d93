"""One decoder per argument syntax. Each streams JSON text, whatever the model wrote."""
