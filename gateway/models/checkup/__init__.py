"""What is wrong with a checkpoint, as far as its small files can tell. Needs no server and no weights."""
