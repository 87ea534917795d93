"""Running a file or a dataset through a model. docs/batch.md is its manual."""
