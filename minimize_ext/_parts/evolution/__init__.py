"""The parts of an evolution strategy."""
