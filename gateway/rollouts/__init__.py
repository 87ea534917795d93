"""Rollouts: conversations in which each prompt carries on from the very ids that the model saw and sampled."""
