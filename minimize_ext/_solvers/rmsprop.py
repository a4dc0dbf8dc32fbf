"""RMSProp."""

from dataclasses import dataclass
from sys import float_info

from .._parts import checks
from .._parts.updates.update_rule import Recipe
from .first_order import FirstOrder
from .first_order_options import DecayOptions
from .solver import Spec


@dataclass(slots=True, kw_only=True)
class RMSPropOptions(DecayOptions):
    rho: float = 0.99
    epsilon: float | None = None

    def recipe(self) -> Recipe:
        return DecayOptions.recipe(self)._replace(
            rho=checks.fraction("rho", self.rho),
            epsilon=checks.number("epsilon", self.epsilon, 0, float_info.max),
        )


class RMSProp(FirstOrder):
    r"""RMSProp, which divides each slope by its own recent size.

    :math:`v \leftarrow \rho v + (1 - \rho) g^2` and
    :math:`x \leftarrow x - \eta g / (\sqrt{v} + \epsilon)`, projected onto the bounds.

    Parameters
    ----------
    learning_rate : float or callable, optional
        :math:`\eta`, or a schedule. With it, the iterates are those of ``torch.optim.RMSprop``.
        Without it, the method finds its own.
    rho : float
        :math:`\rho`, at least 0 and below 1; ``alpha`` in PyTorch.
    epsilon : float, optional
        :math:`\epsilon`. By default 1e-8 with a `learning_rate`, and otherwise in proportion to
        the gradient. `eps` sets it too, unless the gradient comes from differences.
    weight_decay, gtol, noise, data, batch_size, chunk_size, epochs, rng : optional
        As in `sgd`.

    References
    ----------
    Tieleman and Hinton (2012), Neural networks for machine learning, lecture 6.5.
    """

    spec = Spec("rmsprop", bounds=True)
    options_type = RMSPropOptions
