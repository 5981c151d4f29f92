"""The training step, the round loop, checkpoints and the run directory, shared by all tasks."""
