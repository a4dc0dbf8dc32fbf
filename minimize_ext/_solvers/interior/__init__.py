"""A primal-dual interior-point method with a filter line search: Algorithm A of the paper.

`_parts.interior` names the paper and the unknowns. The method departs from it in these ways:

- The problem is scaled by `Units` that follow the run.
- A barrier problem also counts as solved once Newton's step for it gains little.
- mu rises again where the steps jam at the bounds.
- A slack takes its constraint's value wherever that is well inside the limits.
- The restoration phase is Levenberg and Marquardt's method on the violations, within the barrier.
- A saddle point is left along a direction of negative curvature.
"""
