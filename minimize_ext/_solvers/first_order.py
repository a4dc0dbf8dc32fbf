"""The loop that the five first-order methods share."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, isfinite, nan
from typing import Any

from .._parts.arrays import Array, Space
from .._parts.box import project
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, Lead, Report
from .._parts.state import UNSET, stored
from .._parts.stop import Cause, Stop
from .._parts.updates.averaged_rounds import AveragedRounds
from .._parts.updates.given_rate import GivenRate
from .._parts.updates.noise_verdict import verdict_in_noise
from .._parts.updates.policy import Policy
from .._parts.updates.randomness import Randomness
from .._parts.updates.self_tuning import SelfTuning
from .._parts.updates.sources import MiniBatches, WholeObjective
from .._parts.updates.unchecked import WINDOW, Setup, Unchecked
from .first_order_options import FirstOrderOptions
from .solver import Pace, Solver

_ITERATIONS = 100_000
_EPOCHS_AT_A_GIVEN_RATE = 100
_EPOCHS_SELF_TUNING = 20_000
_OUT_OF_EPOCHS = "Maximum number of epochs has been reached. Raise `epochs` to go on."
# The multiples of a random push that are tried in turn, as the domain may end close by.
_PUSHES = (1.0, -1.0, 1e-2, -1e-2, 1e-4)


class FirstOrder(Solver):
    """Steps against the gradient by the options' `recipe`, at a rate that a policy chooses.

    There is a policy for gradients from mini-batches, one for those of the whole objective, or
    both: a run that tunes its rate goes from the first to the second once sampling noise holds it
    back. Between two reviews on all the data, `f` and `g` are those of the last batch.
    """

    options_type = FirstOrderOptions

    randomness: Randomness = stored("randomness")
    batches: MiniBatches | None = stored("batches")
    on_batches: Unchecked | None = stored("batch_policy")
    on_whole: Policy | None = stored("whole_policy")
    is_sampling: bool = stored("is_sampling", False)
    pushes: int = stored("pushes", 0)
    rest_x: Array = stored("rest_x")
    rest_f: float = stored("rest_f", inf)
    """The stationary point that the run was last pushed from."""
    _is_open_ended = False
    """Whether the run is meant to converge long before its limit on epochs."""

    def __init__(self, problem: Problem, options: FirstOrderOptions) -> None:
        super().__init__(problem, options)
        self.randomness = Randomness(options.rng, options.noise)
        self.epochs, self.maxiter, self.maxfev = options.epochs, inf, inf
        self.on_whole = checked = self.checked_policy(options)
        if options.data is not None:
            self.batches = MiniBatches(
                problem,
                options.data,
                options.batch_size,
                options.chunk_size,
                self.randomness,
                textbook=checked is None,
            )
            self.is_sampling = True
        source = self.batches or WholeObjective(self.objective)
        setup = Setup(problem, options.recipe(), source, self.randomness, options.gtol)
        if checked is not None:
            self.on_batches = AveragedRounds(setup) if self.is_sampling else None
            self.pace = Pace(checkup=checked.checkup, knows_curvature=False)
        elif (schedule := options.schedule()) is not None:
            given = GivenRate(setup, schedule)
            self.on_batches, self.on_whole = (given, None) if self.is_sampling else (None, given)
            self.pace = Pace(knows_curvature=False, may_move=False)
        self._choose_policy()

    def checked_policy(self, options: FirstOrderOptions) -> Policy | None:
        """The policy that checks each step against the whole objective, unless a rate is given."""
        if options.learning_rate is not None:
            return None
        return SelfTuning(self.problem, options.recipe(), options.gtol is not None)

    def _choose_policy(self) -> None:
        policy = self.on_batches if self.is_sampling else self.on_whole
        assert policy is not None
        self.policy: Policy = policy
        self._lags = isinstance(policy, Unchecked) and not self.space.on_host
        """Whether the device runs ahead of what the host knows."""

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        if (saved["batches"] is None) != (self.batches is None):
            raise ValueError("To resume, give the same `data` as before: it is not saved.")
        super().restore(saved, space)
        self._choose_policy()

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        return _ITERATIONS if maxiter is None else maxiter, inf if maxfev is None else maxfev

    def limits(self, maxiter: float | None, maxfev: float | None) -> tuple[float, float]:
        self.maxiter, self.maxfev = super().limits(maxiter, maxfev)
        if self.batches is None:
            return self.maxiter, self.maxfev
        if maxiter is None:
            self.maxiter = inf
            if self.epochs is None:
                self._is_open_ended = self.on_whole is not None
                self.epochs = _EPOCHS_SELF_TUNING if self.on_whole else _EPOCHS_AT_A_GIVEN_RATE
        # One call is left for the loss on all the data at the end.
        return self.maxiter, self.maxfev - 1 if self.maxfev > 1 else self.maxfev

    def start(self, x0: Array) -> None:
        batches = self.batches
        if batches is None or self.objective.alone is None or self.tolerances.gtol is not None:
            self.evaluate_start(x0)
            (steepest,) = self.space.floats(self.space.max_abs(self.g))
        else:  # steps take their gradients from batches, and one for all the data costs an epoch
            self.x, self.g, steepest = x0, UNSET, 0.0
            self.f = self.objective.value_alone(x0)
        if not (isfinite(self.f) and isfinite(steepest)):
            raise Stop(Cause.NOT_FINITE)
        self.policy.begin(x0, self.f, self.g)
        if batches is not None:
            batches.record_review(x0, self.f, self.g, 0)
        self._measure_gradient()

    def step(self) -> Report:
        policy, batches, objective = self.policy, self.batches, self.objective
        if batches is not None and (interlude := self._between_steps(batches)) is not None:
            return interlude
        if policy.proposal is None:
            self._need_gradient()
            self.gradient_norm = policy.propose(self.x, self.f, self.g)
        if not policy.keeps_gradient:
            if objective.nfev >= objective.maxfev or objective.deadline < inf:
                objective.reserve(1)  # a limit then ends the run with the gradient still at hand
            self.g = UNSET
        report, self.x, self.f, self.g = policy.attempt(self.x, self.f, self.g)  # type: ignore[assignment]
        # A verification that must leave the moments alone needs the room of the next proposal.
        if report is ITERATED or (report.moved and self.pace.may_move):
            self.gradient_norm = policy.propose(self.x, self.f, self.g)
            if self._lags and (policy.steps % WINDOW == 0 or policy.steps == self.maxiter):
                self._catch_up()
        return report if batches is None else self._after_step(report, batches)

    def _between_steps(self, batches: MiniBatches) -> Report | None:
        """Do what a run on data needs in place of a step, if anything."""
        policy = self.on_batches if self.is_sampling else None
        if policy is not None and policy.is_review_due(batches):
            self._catch_up()
            report, self.x, self.f, self.g = policy.review(batches)  # type: ignore[assignment]
            if self.g is not None:  # which is then that of all the data
                self._measure_gradient()
            return report
        if self.epochs is not None and batches.epoch >= self.epochs:
            raise Stop(Cause.ITERATIONS, _OUT_OF_EPOCHS)
        if isinstance(policy, AveragedRounds) and policy.exhausted:
            self._leave_batches(policy)
            return BUSY
        return None

    def _leave_batches(self, policy: AveragedRounds) -> None:
        """Go on with checked steps on all the data, unless random values could check none."""
        if policy.scatter:
            raise verdict_in_noise(policy)
        self._need_gradient()
        policy.forget()
        self.is_sampling = False
        self._choose_policy()
        self.objective.remember(self.x, self.f, self.g)
        self.policy.begin(self.x, self.f, self.g)

    def _after_step(self, report: Report, batches: MiniBatches) -> Report:
        policy = self.policy
        if not self.is_sampling:  # a step on all the data is an epoch
            batches.count_epochs(int(report.moved))
            return report
        self.x = policy.proposal
        # At a given rate, a review that is due completes the iteration.
        return BUSY if isinstance(policy, GivenRate) and policy.is_review_due(batches) else report

    def _catch_up(self) -> None:
        if self._lags and isinstance(policy := self.policy, Unchecked):
            self.x, self.f, self.g, self.gradient_norm = policy.catch_up(self.x, self.f, self.g)

    def _measure_gradient(self) -> None:
        self.fetch()
        if isinstance(self.policy, Unchecked):
            self.gradient_norm = self.policy.discount(self.gradient_norm)

    def _need_gradient(self) -> None:
        if self.g is None:
            g = self.objective.borrow_gradient(self.x)
            self.g = self.space.copy(g) if self.policy.keeps_gradient else g

    def _own_gradient(self) -> None:
        if self.g is not None and not self.policy.keeps_gradient:
            self.g = self.space.copy(self.g)

    def pause(self) -> None:
        self.policy.release()
        self._need_gradient()
        self._own_gradient()

    def follow(self, lead: Lead) -> None:
        self.x, self.f, self.g = lead.x, lead.f, lead.g
        self.policy.forget()
        self._measure_gradient()

    def escape(self, negligible: float, stalled: bool) -> bool:
        """With `noise`, leave a stationary point at random, unless that was tried from as low.

        See Jin et al. (2017), How to escape saddle points efficiently.
        """
        if self.randomness.noise is None or isinstance(self.policy, Unchecked):
            return False
        space, evaluate = self.space, self.objective.value_and_gradient
        self.pause()
        if self.f >= self.rest_f - negligible:
            if self.rest_f < self.f:
                self.follow(Lead(self.rest_x, *evaluate(self.rest_x)))
            return False
        push = self.randomness.jitter(space, self.pushes)
        for share in _PUSHES:
            x = project(space, self.x + share * push, self.lower, self.upper)
            f, g = evaluate(x)
            if isfinite(f + space.floats(space.max_abs(g))[0]):
                self.pushes, self.rest_x, self.rest_f = self.pushes + 1, self.x, self.f
                self.follow(Lead(x, f, g))
                return True
        return False

    def observe(self) -> None:
        self._own_gradient()
        if self.policy.proposal is not None:
            self._catch_up()

    def finish(self, stop: Stop) -> Stop:
        objective, batches = self.objective, self.batches
        self.policy.release()
        self.observe()
        objective.limit(self.maxfev, objective.deadline if batches is None else inf)
        with suppress(Stop):
            if stop.cause is not Cause.CONVERGED and self.is_sampling:
                self._evaluate_on_all_data(stop)
            elif stop.cause not in (Cause.CONVERGED, Cause.CALLBACK) and (
                -inf < objective.best_f < self.f
            ):
                self.x, self.f, self.g = objective.best_x, objective.best_f, objective.best_g  # type: ignore[assignment]
            self._need_gradient()
        return self.policy.explain(stop, self.f)

    def _evaluate_on_all_data(self, stop: Stop) -> None:
        """Move to the candidate that the policy prefers, or else to the last review."""
        batches, policy = self.batches, self.on_batches
        if batches is None or policy is None or batches.reviewed_x is None:
            return
        self.x, self.f, self.g = batches.reviewed_x, batches.reviewed_f, batches.reviewed_g
        candidates, lowest = policy.candidates(stop)
        for x in candidates if policy.steps > batches.reviewed_at else ():
            if -inf < (f := self.objective.value(x)) < (self.f if lowest else inf):
                self.x, self.f, self.g = x, f, UNSET
                self.g = self.objective.gradient(x, f)
                if not lowest:
                    return

    def fields(self) -> dict[str, Any]:
        return {} if self.batches is None else {"epochs": self.batches.epoch}

    def figures(self) -> dict[str, float]:
        rate = {"learning_rate": self.policy.last_rate() if self.policy.steps else nan}
        return rate if self.batches is None else rate | {"epochs": self.batches.passes()}

    def last_epoch(self, iterations: float) -> float:
        batches = self.batches
        assert batches is not None
        ahead = batches.epochs_in(iterations) if self.is_sampling else iterations
        limit = inf if self.epochs is None or self._is_open_ended else self.epochs
        return min(batches.epoch + ahead, limit)
