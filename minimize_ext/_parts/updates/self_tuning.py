"""The policy that finds its own learning rate, by refusing steps that raise f."""

from math import inf, isfinite, nan

from ..arrays import Array, Scalar, Space
from ..lines.first_step import first_rate
from ..problem import Problem
from ..report import BUSY, ITERATED, STALLED
from ..state import UNSET, stored
from . import step_size
from .policy import Outcome, Policy, report_gain
from .stepper import Stepper
from .update_rule import Recipe

# Above this length, copying every gradient costs more than the few calls that it saves.
_KEEPS_GRADIENT_UP_TO = 2000
# Watching a step costs a quarter as much as taking it, so only one in so many is reported.
_REPORTED = 4
# A run of so many steps is in a valley, which may have no end.
_CHECKUP = 250


def slope_at_end(op: Space, x: Array, end: Array, g: Array) -> tuple[Scalar]:
    return (op.dot(g, end - x),)


class SelfTuning(Policy):
    """Needs the whole objective, as it compares values.

    Whether a gradient was finite shows in the slope of the step proposed from it, which is fetched
    with the next value of f. Until then, the `previous` point is kept to go back to.
    """

    stepper: Stepper = stored("stepper")
    rate: float | None = stored("rate")
    """None while the rate and the moments have to be set up."""
    accepted: int = stored("accepted", 0)
    refused: int = stored("refused", 0)
    """Steps accepted in a row, and steps refused in a row."""
    recent: list[float] = stored("recent", ())
    """The last values of f, any of which a step without momentum may rise to."""
    previous_x: Array = stored("previous_x")
    previous_f: float = stored("previous_f", nan)
    previous_rate: float = stored("previous_rate", nan)

    def __init__(self, problem: Problem, recipe: Recipe, measured: bool) -> None:
        super().__init__(problem)
        differenced = self.objective.differenced
        self.stepper = Stepper(self.space, problem.box, recipe, measured)
        self.has_momentum = bool(recipe.beta)
        self.is_long = self.space.n > _KEEPS_GRADIENT_UP_TO
        self.keeps_gradient = differenced or not self.is_long
        self.reported = 1 if differenced else _REPORTED
        self.checkup = _CHECKUP // self.reported
        self._slope_at_end = self.space.compile(slope_at_end)

    def _set_up(self, x: Array, f: float, g: Array) -> float:
        stepper, objective = self.stepper, self.objective
        if self.is_long:  # the best point takes no vectors of its own, if that can be helped
            best = (x, f) if f <= objective.best_f else (objective.best_x, objective.best_f)
            objective.forget_best()
            objective.remember(*best, None)
        rate, steepest = first_rate(self.space, x, f, g, self.lower, self.upper)
        stepper.clear()
        stepper.scale_to(steepest)
        self.accepted, self.refused, self.recent = 0, 0, [f]
        return rate if stepper.second is None else rate * (steepest or 1.0)  # which is a length

    def propose(self, x: Array, f: float, g: Array) -> float:  # type: ignore[override]
        stepper = self.stepper
        if self.rate is None:
            self.rate = self._set_up(x, f, g)
        self.proposal = stepper.advance_unscaled(x, g, self.rate)
        return self.space.floats(stepper.norm)[0] if stepper.measured else inf

    def attempt(self, x: Array, f: float, g: Array) -> Outcome:  # type: ignore[override]
        objective, space, stepper, trial = self.objective, self.space, self.stepper, self.proposal
        rate = self.rate
        assert rate is not None
        if space.on_host:
            slope = float(stepper.slope)
            if not -inf < slope < 0:
                return self._turn_back(x, f, g, slope)
            self.previous_x = UNSET
        ceiling = f if self.has_momentum else max(self.recent)
        noise = objective.noise(ceiling)
        if objective.differenced:
            f_new = objective.value(trial)
            g_new = objective.gradient(trial, f_new) if -inf < f_new <= ceiling + noise else UNSET
        else:
            f_new, g_new = objective.borrow(trial, stepper.take_spare())  # type: ignore[assignment]
        if not space.on_host:
            f_new, slope = space.floats(f_new, stepper.slope)
            if not -inf < slope < 0:
                return self._turn_back(x, f, g, slope)

        gain, sound = f - f_new, -inf < f_new <= ceiling + noise
        if not sound and self.refused and -slope < step_size.SHORTEST * noise:
            return STALLED, x, f, g
        if sound and abs(gain) < step_size.UNRESOLVED * noise:
            (end,) = space.floats(*self._slope_at_end(x, trial, g_new))
            gain = -(slope + end) / 2
            sound = (0 if self.has_momentum else -inf) < gain < inf
        if not sound:
            if self.has_momentum and self.accepted:
                self._stand_still(rate * step_size.CUT)
            else:
                share = gain / -slope if isfinite(gain) else -inf
                self._stand_still(rate * step_size.refusal_factor(share))
            self.refused += 1
            return STALLED if self.refused > step_size.MOST_REFUSALS else BUSY, x, f, g

        self.previous_x, self.previous_f, self.previous_rate = x, f, rate
        self.proposal, self.refused = UNSET, 0
        self.accepted += 1
        self.steps += 1
        if self.has_momentum:
            self.rate = rate * step_size.GROW
        else:
            self.rate = rate * step_size.secant_factor(gain / -slope)
            self.recent = [f_new, *self.recent[: step_size.MEMORY - 1]]
        if not self.is_long:
            g_new = space.copy(g_new)
        # A rise within rounding is not worth holding on to another vector for.
        if f_new <= objective.best_f + noise and f_new < self.start_f:
            objective.remember(trial, f_new, None if self.is_long else g_new)
        if self.steps % self.reported:
            return ITERATED, trial, f_new, g_new
        return report_gain(x, f, max(abs(gain), -slope / 2)), trial, f_new, g_new

    def _turn_back(self, x: Array, f: float, g: Array, slope: float) -> Outcome:
        """Drop a step that was not downhill, or whose gradient was not finite."""
        if isfinite(slope) and self.has_momentum and self.accepted:
            self._stand_still(self.rate)
            return BUSY, x, f, g
        if isfinite(slope) or self.previous_x is None:
            return STALLED, x, f, g
        if self.objective.best_x is x:
            self.objective.remember(self.previous_x, self.previous_f, None)
        x, f, self.recent = self.previous_x, self.previous_f, [self.previous_f]
        self.stepper.clear()
        self._stand_still(self.previous_rate * step_size.refusal_factor(-inf))
        return BUSY, x, f, UNSET

    def _stand_still(self, rate: float | None) -> None:
        """Lose all momentum, and have the next step proposed anew at `rate`."""
        self.stepper.halt_momentum()
        self.proposal = self.previous_x = UNSET
        self.rate, self.accepted = rate, 0

    def last_rate(self) -> float:
        return self.previous_rate / self.stepper.recipe.scales(inf)[0]

    def release(self) -> None:
        self.stepper.release()
        self._stand_still(None)

    forget = release
