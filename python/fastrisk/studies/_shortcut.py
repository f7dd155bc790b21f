"""Where sufficient statistics can be drawn from their exact law, in place of rows."""

from typing import Any, NamedTuple, Self

from fastrisk import designs, families
from fastrisk._method import Method
from fastrisk._models import Linear
from fastrisk._population.distributions import Joint, Population
from fastrisk._population.scoring import linear
from fastrisk._values import Floats
from fastrisk.algorithms import GD, LBFGS, Auto, CoordinateDescent, Newton
from fastrisk.losses import Log, Loss, Squared


def refusal(reason: str) -> ValueError:
    return ValueError(f"shortcut=True has no exact law to draw from: {reason}")


class GaussianTruth(NamedTuple):
    """A Gaussian design, a linear truth and Gaussian noise, as the engine's `Wishart` takes them."""

    factor: Floats | None
    truth: Floats
    sd: float

    @classmethod
    def of(cls, P: Population) -> Self:
        if not (isinstance(P, Joint) and isinstance(P.design, designs.Gaussian)):
            raise refusal("P must be a Joint with a Gaussian design")
        if (truth := linear(P.truth, P.design.d)) is None:
            raise refusal("the truth must be linear")
        if not isinstance(P._family, families.Gaussian) or P._family._varies_by_row:
            raise refusal(f"the noise must be Gaussian with one sd, not {P._family!r}")
        return cls(P.design._factor, truth[:, 0], P._family.sd)


def require_least_squares(learner: Any, loss: Loss) -> None:
    """Refuses a learner whose fit depends on more than the sums of squares and products of its rows."""
    if not (isinstance(learner, Method) and isinstance(learner._scores, Linear)):
        raise refusal("each learner must be a Method with a Linear model")
    family = getattr(learner.model, "family", None)
    if not (isinstance(learner.strategy.loss, Squared) or isinstance(family, families.Gaussian)):
        raise refusal(f"only squared loss has sufficient statistics, not {family or learner.strategy.loss!r}")
    if family and not family._is_complete and isinstance(loss, Log):
        raise refusal("under log loss, the model's sd must be given")
    if not isinstance(learner.algorithm, Auto | Newton | LBFGS | CoordinateDescent | GD) or learner.algorithm.callback:
        raise refusal("the algorithm must use all rows at each step, and have no callback")
