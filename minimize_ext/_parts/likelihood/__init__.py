"""Standard errors and profile intervals, from a negative log-likelihood near its minimum."""
