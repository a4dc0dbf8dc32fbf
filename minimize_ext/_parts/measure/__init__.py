"""Scales, noise and derivatives, as the values of a function show them."""
