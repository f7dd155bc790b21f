"""The family of statsmodels that matches each of our losses."""

import fastrisk as fr
import statsmodels.api as sm

LOG = sm.families.links.Log()
PEERS = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    fr.losses.Tweedie(1.5): sm.families.Tweedie(LOG, 1.5),
}
