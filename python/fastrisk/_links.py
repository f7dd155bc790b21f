"""What a score means."""

from enum import StrEnum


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
    MARGIN = "margin"
    """A signed margin between two classes."""
    SOFTMAX = "softmax"
    """One score for each class, whose softmax gives their probabilities."""

    def __repr__(self) -> str:
        return repr(self.value)


BINARY_LINKS = frozenset([Link.LOGIT, Link.MARGIN])
CLASS_LINKS = BINARY_LINKS | {Link.SOFTMAX}
PROBABILITY_LINKS = frozenset([Link.LOGIT, Link.SOFTMAX])
"""The links whose scores give class probabilities."""
