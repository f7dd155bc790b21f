"""Gives each loss what it needs from a score, or refuses a pairing that has no meaning."""

from functools import lru_cache

from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import OTHER_BERNOULLI_LINKS, PROBABILITY_LINKS, Link
from fastrisk.families import Bernoulli, Categorical, Family
from fastrisk.losses import Log, Loss, ZeroOne, _BuiltIn, as_loss

# For what a loss needs and what the score is, the transform between them.
_TRANSFORMS: dict[tuple[Link, Link], str | None] = {
    (Link.IDENTITY, Link.LOG): "exp",
    (Link.IDENTITY, Link.LOGIT): "sigmoid",
    (Link.LOG, Link.IDENTITY): "log",
    (Link.MARGIN, Link.LOGIT): None,
    (Link.LOGIT, Link.MARGIN): None,
}
_MEANINGS = {
    Link.IDENTITY: "predictions of y",
    Link.LOG: "logs of a mean",
    Link.LOGIT: "log-odds",
    Link.PROBIT: "probits",
    Link.CLOGLOG: "complementary log-logs",
    Link.MARGIN: "margins between two classes",
    Link.SOFTMAX: "one score for each class",
}


def kernel_for(loss: Loss | str, link: Link | None, outputs: int, family: Family | None = None) -> CompiledLoss:
    """The kernel for scores of this link. Scores of no known link are taken to be what the loss needs."""
    return (_cached if isinstance(loss, (str, _BuiltIn)) else _pair)(loss, link, outputs > 1, family)


def _pair(given: Loss | str, link: Link | None, several: bool, family: Family | None) -> CompiledLoss:
    loss = as_loss(given)
    if isinstance(loss, Log):
        if family is None and link not in PROBABILITY_LINKS:
            raise ValueError(
                "'log' loss needs probabilities: use a Conditional hypothesis, mean_loss(..., proba=), "
                "or 'logistic' or 'softmax' on scores"
            )
        if several != (link == Link.SOFTMAX):
            raise ValueError(f"{family!r} takes {'one score a row' if several else 'one score for each class'}")
        return (family or (Categorical() if several else Bernoulli(link)))._kernel()
    if several and isinstance(loss, ZeroOne):
        return CompiledLoss("class_zero_one")
    if several != (loss.link == Link.SOFTMAX):
        remedy = "use 'softmax' or 'zero_one'" if several else "use 'logistic' for one"
        needed = "one score a row, not one for each class" if several else "one score for each class"
        raise ValueError(f"{loss!r} needs {needed}: {remedy}")
    if link is None or loss.link in (None, link):
        return loss._kernel()
    if link in OTHER_BERNOULLI_LINKS and loss.link != Link.LOG:
        return _pair(loss, Link.LOGIT, several, None).of(link)
    if (loss.link, link) not in _TRANSFORMS:
        raise ValueError(f"{loss!r} needs {_MEANINGS[loss.link]}, but this hypothesis gives {_MEANINGS[link]}")
    transform = _TRANSFORMS[loss.link, link]
    return loss._kernel().of(transform) if transform else loss._kernel()


_cached = lru_cache(256)(_pair)
