"""Distributions P(X, Y), their lazy samples, and risks under them."""

from fastrisk._population.distributions import Empirical, Joint, Sample
from fastrisk._population.expected import excess_risk, expected_risk
from fastrisk._population.generated import Generated
from fastrisk._population.mixture import Mixture

__all__ = ["Empirical", "Generated", "Joint", "Mixture", "Sample", "excess_risk", "expected_risk"]
