"""Whether a run is over, and why. It serves single runs and batches alike."""
