"""Gradient descent, on the whole objective or on mini-batches."""

from dataclasses import dataclass

from .._parts import checks
from .._parts.updates.policy import Policy
from .._parts.updates.steepest_descent import SEARCHES, LineSearch
from .first_order import FirstOrder
from .first_order_options import DecayOptions, FirstOrderOptions
from .solver import Spec


@dataclass(slots=True, kw_only=True)
class GradientDescentOptions(FirstOrderOptions):
    line_search: str | None = None

    def __post_init__(self) -> None:
        FirstOrderOptions.__post_init__(self)
        self.line_search = checks.choice("line_search", self.line_search, SEARCHES)


class SGD(FirstOrder):
    r"""Stochastic gradient descent: :math:`x \leftarrow x - \eta g`, on mini-batches of `data`.

    Without `data` it is `gradient_descent`. Bounds are kept by projection.

    Parameters
    ----------
    learning_rate : float or callable, optional
        :math:`\eta`, or a schedule: a function of the iteration, such as those in
        `minimize_ext.schedules`. With it, the iterates are the textbook's. Without it, the method
        finds its own.
    weight_decay : float
        This multiple of x is added to the gradient, as in ``torch.optim.SGD``. It is no part of
        `fun`, and needs a `learning_rate`.
    gtol : float, optional
        Stop when no component of the projected gradient, on all the data, exceeds this. The
        default test is free of units.
    noise : float or callable, optional
        The standard deviation of noise that is added to the gradient, to leave saddles. A number
        fades by 1% an iteration. A run that checks each step against `fun` adds it to x instead,
        whenever it comes to rest.
    data : tuple of arrays, optional
        Arrays with a row for each sample. The functions are called as ``fun(x, *batch, *args)``.
    batch_size : int or callable, optional
        The rows in a batch, 32 by default, or a function of the epoch that gives them.
    chunk_size : int, optional
        The most rows in a call when the loss on all the data is wanted. By default 16 batches, or
        one for PyTorch tensors.
    epochs : int, optional
        The most passes over `data`. With a `learning_rate` and no `maxiter`, 100 by default.
    rng : int or numpy.random.Generator, optional
        Seeds the shuffles and the noise. By default every run has the same ones.

    References
    ----------
    Robbins and Monro (1951), A stochastic approximation method.
    """

    spec = Spec("sgd", bounds=True)
    options_type = DecayOptions


class GradientDescent(FirstOrder):
    r"""Gradient descent: :math:`x \leftarrow x - \eta g`, projected onto the bounds.

    By default :math:`\eta` is Barzilai and Borwein's: the rate that would have been best for the
    step before.

    Parameters
    ----------
    learning_rate : float or callable, optional
        A fixed :math:`\eta`, or a schedule. With `line_search`, the first one that is tried.
    line_search : {"armijo", "wolfe", "exact"}, optional
        Shorten each step until it lowers f enough, search until it meets the strong Wolfe
        conditions, or find the lowest point along it. With `data`, the searches begin once
        mini-batches have done what they can.
    gtol, noise, data, batch_size, chunk_size, epochs, rng : optional
        As in `sgd`.

    References
    ----------
    Nocedal and Wright, Numerical Optimization, 2nd edition, chapter 3.
    Barzilai and Borwein (1988), Two-point step size gradient methods.
    """

    spec = Spec("gradient_descent", bounds=True)
    options_type = GradientDescentOptions

    def checked_policy(self, options: FirstOrderOptions) -> Policy | None:
        assert isinstance(options, GradientDescentOptions)
        if options.line_search is None:
            return super().checked_policy(options)
        measured = options.gtol is not None
        return LineSearch(self.problem, options.line_search, options.schedule(), measured)
