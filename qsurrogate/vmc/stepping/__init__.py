"""One step of training: its setup, its batch, and the change of the parameters."""
