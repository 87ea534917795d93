"""What is served: each model's files, compiled, and the names that clients can ask for."""
