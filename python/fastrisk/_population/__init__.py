"""Distributions P(X, Y), their lazy samples, and risks under them."""

from fastrisk._population.distributions import Empirical, Joint, Sample
from fastrisk._population.expected import excess_risk, expected_risk

__all__ = ["Empirical", "Joint", "Sample", "excess_risk", "expected_risk"]
