"""What a score means."""

from enum import StrEnum
from typing import Any

import numpy as np

from fastrisk import _fastrisk


class Link(StrEnum):
    """The relation of a score to y.

    A link equals its string, which is how users write it and how it is shown and saved. So compare links with `==`.
    """

    IDENTITY = "identity"
    """A prediction of y."""
    LOG = "log"
    """The log of the mean of y."""
    LOGIT = "logit"
    """The log-odds of the second of two classes."""
    PROBIT = "probit"
    """The normal quantile of that class's probability."""
    CLOGLOG = "cloglog"
    """log(−log(1 − p)), for that class's probability p."""
    MARGIN = "margin"
    """A signed margin between two classes."""
    SOFTMAX = "softmax"
    """One score for each class, whose softmax gives their probabilities."""

    def __repr__(self) -> str:
        return repr(self.value)


NEVER = 1e100
"""Stands for the infinite score of a class that is ruled out, which the engine would take for an overflow."""
INFINITE_RISK = 1e50
"""A loss that grows with such a score is far above this on any number of rows, and a bounded one far below."""

OTHER_BERNOULLI_LINKS = frozenset([Link.PROBIT, Link.CLOGLOG])
"""Their scores are turned into log-odds wherever those are needed."""
BERNOULLI_LINKS = OTHER_BERNOULLI_LINKS | {Link.LOGIT}
"""The links whose one score gives a probability, so that y may be a proportion."""
BINARY_LINKS = BERNOULLI_LINKS | {Link.MARGIN}
CLASS_LINKS = BINARY_LINKS | {Link.SOFTMAX}
PROBABILITY_LINKS = BERNOULLI_LINKS | {Link.SOFTMAX}
"""The links whose scores give class probabilities."""


def log_odds(link: Link | None, scores: Any) -> Any:
    """Those of probit or complementary log-log scores. Scores of any other link come back as they are."""
    if link not in OTHER_BERNOULLI_LINKS:
        return scores
    return _fastrisk.log_odds(link, np.ravel(np.asarray(scores, float))).reshape(np.shape(scores))
