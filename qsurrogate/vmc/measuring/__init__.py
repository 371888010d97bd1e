"""From a batch of samples to local values, means, error bars and derivatives."""
