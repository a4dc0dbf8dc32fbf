"""The Hessian of the Lagrangian: the terms that the user gives, and a model of the others."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from ..constraints import Derivatives, Sample
from ..hessians.curvature import SMALL, Curvature, Dense
from ..matrices import HostMatrix, entries, sparse
from ..problem import Problem
from ..state import Stateful, stored
from .barrier import Units

# Powell's (1978) damping: no update takes the curvature along its step below this share.
_LEAST_SHARE = 0.2
# A rank-one update is left out if its denominator is below this share of its terms.
_SKIPPED = 1e-8
import os
from functools import cache
X = cache(lambda k, d: float(os.environ.get(k, d)))


class LagrangianHessian(Stateful):
    secants: np.ndarray | None = stored("secant_model", on_host=True)
    """The quasi-Newton model of the missing terms. None until a step has shown some curvature."""

    def __init__(self, problem: Problem) -> None:
        assert problem.hessian is not None
        assert problem.constraints is not None
        self.space, self.objective = problem.space, problem.objective
        self.hessian, self.constraints = problem.hessian, problem.constraints

    @cached_property
    def lacking(self) -> np.ndarray:
        return self.constraints.lack_hessian()

    @property
    def is_modelled(self) -> bool:
        """Whether some terms come from secants."""
        return not self.hessian.chosen or bool(self.lacking.any())

    def terms(self, at: Sample, slopes: Derivatives, y: np.ndarray, units: Units) -> list[HostMatrix]:
        given = [self.hessian.at(at.x, slopes.g)] if self.hessian.chosen else []
        terms = [*map(self._matrix, given + self.constraints.hessians(at.point, y))]
        if self.secants is not None:
            terms.append(self.secants)
        elif not self.hessian.chosen:
            terms.append(self._guess(units))
        return terms

    def _matrix(self, term: HostMatrix | Curvature) -> HostMatrix:
        if isinstance(term, Curvature):
            if isinstance(term, Dense) or not hasattr(term.matrix, "tocsr"):
                term = self.space.to_host(term.as_matrix().matrix)
            else:
                term = sparse(term.matrix if issparse(term.matrix) else term.matrix.get())
        term = term.astype(float, copy=False)
        if not np.isfinite((values := entries(term)).sum()):  # as at a fixed variable's pole
            values[~np.isfinite(values)] = 0.0
        return term

    def _guess(self, units: Units) -> np.ndarray:
        self.space.require(6 * self.space.n**2, "A quasi-Newton model", "Give `jac`.")
        return np.diag(X("B0", 1) * units.f / np.square(units.w[: self.space.n]))

    def learn(self, s: np.ndarray, before: Derivatives, after: Derivatives, y: np.ndarray, units: Units) -> None:
        """Take in a step `s`, after which the multipliers are `y`."""
        if not (self.is_modelled and s.any()):
            return
        weights = y * self.lacking
        change = weights @ after.jacobian - weights @ before.jacobian
        if self.hessian.chosen:  # what is missing may well be indefinite
            model = np.zeros((len(s), len(s))) if self.secants is None else self.secants
            self.secants = _rank_one(model, s, change, units.w[: len(s)]) if change.any() or self.secants is not None else None
            return
        change += after.gradient - before.gradient
        fresh = self.secants is None
        self.secants = _damped_bfgs(self._guess(units) if fresh else self.secants, s, change, fresh)

    def forget(self) -> None:
        self.secants = None


def _rank_one(model: np.ndarray, s: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    error = y - model @ s
    if not abs(error @ s) > _SKIPPED * np.linalg.norm(error * sizes) * np.linalg.norm(s / sizes):
        return model
    return model + np.outer(error, error / (error @ s))


def _damped_bfgs(model: np.ndarray, s: np.ndarray, y: np.ndarray, fresh: bool) -> np.ndarray:
    """A `fresh` model is a mere guess, and is first scaled to the curvature along the step."""
    image = model @ s
    expected, seen = float(s @ image), float(s @ y)
    if not (expected > 0 and np.isfinite(y @ y)):
        return model
    if seen > 0 and (fresh or seen < expected):
        ratio = max(seen / expected, 1e-3 if fresh else X("SHR", 0.5))
        model, image, expected = model * ratio, image * ratio, expected * ratio
    if seen < _LEAST_SHARE * expected:
        share = (1 - _LEAST_SHARE) * expected / (expected - seen)
        y, seen = share * y + (1 - share) * image, _LEAST_SHARE * expected
    return model + np.outer(y, y / seen) - np.outer(image, image / expected)
