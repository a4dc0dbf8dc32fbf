"""The parts of a primal-dual interior-point method. Every array is on the host, in float64.

Equation numbers are those of Wächter and Biegler (2006), On the implementation of an
interior-point filter line-search algorithm for large-scale nonlinear programming.

The unknowns are w = (x, s): the variables, then a slack for each constraint, with c(x) - s = 0.
The limits of a constraint are the bounds of its slack, so an equality has a slack that is fixed.
"""
