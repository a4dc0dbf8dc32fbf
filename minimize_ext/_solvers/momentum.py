"""Gradient descent with momentum."""

from dataclasses import dataclass

from .._parts import checks
from .._parts.updates.update_rule import Recipe
from .first_order import FirstOrder
from .first_order_options import DecayOptions
from .solver import Spec


@dataclass(slots=True, kw_only=True)
class MomentumOptions(DecayOptions):
    momentum: float = 0.9
    nesterov: bool = False

    def recipe(self) -> Recipe:
        return DecayOptions.recipe(self)._replace(
            beta=checks.fraction("momentum", self.momentum), nesterov=bool(self.nesterov)
        )


class Momentum(FirstOrder):
    r"""The heavy-ball method: :math:`m \leftarrow \mu m + g`, :math:`x \leftarrow x - \eta m`.

    Bounds are kept by projection.

    Parameters
    ----------
    learning_rate : float or callable, optional
        :math:`\eta`, or a schedule. With it, the iterates are those of ``torch.optim.SGD``.
        Without it, the method finds its own.
    momentum : float
        :math:`\mu`, at least 0 and below 1.
    nesterov : bool
        Step against :math:`g + \mu m` in place of :math:`m`.
    weight_decay, gtol, noise, data, batch_size, chunk_size, epochs, rng : optional
        As in `sgd`.

    References
    ----------
    Polyak (1964), Some methods of speeding up the convergence of iteration methods.
    Sutskever et al. (2013), On the importance of initialization and momentum in deep learning.
    """

    spec = Spec("momentum", bounds=True)
    options_type = MomentumOptions
