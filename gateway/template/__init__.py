"""Running a chat template safely, and finding out what it can take. No I/O."""
