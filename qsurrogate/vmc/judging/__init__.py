"""When a descent ends, which attempt follows it, and whether the run has converged."""
