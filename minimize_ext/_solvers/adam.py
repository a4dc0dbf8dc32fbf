"""Adam."""

from dataclasses import dataclass
from sys import float_info

from .._parts import checks
from .._parts.updates.update_rule import Recipe
from .first_order import FirstOrder
from .first_order_options import DecayOptions
from .solver import Spec


@dataclass(slots=True, kw_only=True)
class AdamOptions(DecayOptions):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float | None = None
    amsgrad: bool = False

    def recipe(self) -> Recipe:
        return DecayOptions.recipe(self)._replace(
            beta=checks.fraction("beta1", self.beta1),
            rho=checks.fraction("beta2", self.beta2),
            amsgrad=bool(self.amsgrad),
            unbiased=True,
            epsilon=checks.number("epsilon", self.epsilon, 0, float_info.max),
            decoupled=True,
        )


class Adam(FirstOrder):
    r"""Adam: momentum, with each slope divided by its own recent size.

    :math:`m \leftarrow \beta_1 m + (1 - \beta_1) g`,
    :math:`v \leftarrow \beta_2 v + (1 - \beta_2) g^2` and
    :math:`x \leftarrow (1 - \eta \lambda) x - \eta \hat m / (\sqrt{\hat v} + \epsilon)`, projected
    onto the bounds, where :math:`\hat m = m / (1 - \beta_1^t)` and
    :math:`\hat v = v / (1 - \beta_2^t)`.

    Parameters
    ----------
    learning_rate : float or callable, optional
        :math:`\eta`, or a schedule. With it, the iterates are those of ``torch.optim.AdamW``.
        Without it, the method finds its own.
    beta1, beta2 : float
        The decay of the two averages, each at least 0 and below 1.
    epsilon : float, optional
        :math:`\epsilon`. By default 1e-8 with a `learning_rate`, and otherwise in proportion to
        the gradient. `eps` sets it too, unless the gradient comes from differences.
    amsgrad : bool
        Divide by the largest :math:`v` so far.
    weight_decay : float
        :math:`\lambda`. It is no part of `fun`, and needs a `learning_rate`.
    gtol, noise, data, batch_size, chunk_size, epochs, rng : optional
        As in `sgd`.

    References
    ----------
    Kingma and Ba (2015), Adam: a method for stochastic optimization.
    Reddi, Kale and Kumar (2018), On the convergence of Adam and beyond.
    Loshchilov and Hutter (2019), Decoupled weight decay regularization.
    """

    spec = Spec("adam", bounds=True)
    options_type = AdamOptions
