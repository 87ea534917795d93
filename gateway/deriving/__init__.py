"""Working a profile out from a chat template, by rendering conversations that differ in one thing. No I/O."""
