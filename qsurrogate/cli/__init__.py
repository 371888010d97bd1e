"""The `qsurrogate` command."""
