"""Four splines and three factors by REML on the insurance policies: against mgcv, and at ten times the rows."""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from test_ecosystem import INSURANCE
from test_resources import in_new_process, status

pytestmark = pytest.mark.skipif(not INSURANCE.exists(), reason=f"{INSURANCE} is absent")

SMOOTH, FACTORS = ["DrivAge", "VehAge", "BonusMalus", "Density"], ["Region", "VehBrand", "VehGas"]
MODEL = fr.Additive([*(fr.terms.Spline(name, knots=16) for name in SMOOTH), *FACTORS])
METHOD = fr.Method(MODEL, fr.SRM("poisson", "roughness", lam="reml"))
TERMS = " + ".join([*(f's({name}, bs = "bs", k = 20)' for name in SMOOTH), *FACTORS])
# R reads the data once, and then fits for each line that it gets. Both splines have 20 B-splines.
BAM = f"""
suppressMessages(library(mgcv))
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d$Density <- log(d$Density)
model <- ClaimNb ~ {TERMS} + offset(log(Exposure))
requests <- file("stdin", "r")
while (length(readLines(requests, 1))) {{
  m <- bam(model, poisson, d, discrete = TRUE, nthreads = as.integer(commandArgs(TRUE)[2]))
  cat(format(deviance(m) / nrow(d) / 2, digits = 12), "\\n")
  flush(stdout())
}}
"""


def policies(copies=1):
    """The frame holds only the columns that the model reads."""
    import pandas as pd

    table = pd.read_csv(INSURANCE, dtype=dict.fromkeys(FACTORS, "category"))
    table = pd.concat([table.assign(Density=np.log(table.Density))] * copies, ignore_index=True)
    return table[SMOOTH + FACTORS], table.ClaimNb.to_numpy(), np.log(table.Exposure.to_numpy())


def fitter(X, y, offset):
    return partial(METHOD.fit, X, y, offset=offset)


@pytest.mark.parametrize("contender", ["fastrisk", "mgcv bam"])
def test_reml(contender, race, tmp_path):
    name = "fit: Poisson, four splines by REML, 678k policies"
    if contender == "fastrisk":
        risk = race(name, contender, fitter(*policies()), lambda fit: fit.empirical_risk).empirical_risk
    else:
        if (
            not shutil.which("Rscript")
            or subprocess.run(["Rscript", "-e", "library(mgcv)"], capture_output=True).returncode
        ):
            pytest.skip("needs R with mgcv")
        (tmp_path / "bam.R").write_text(BAM)
        command = ["Rscript", tmp_path / "bam.R", INSURANCE, str(fr.get_threads())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

            def bam():
                print(file=r.stdin, flush=True)
                return float(r.stdout.readline())

            risk = race(name, contender, bam, float)
    assert risk == approx(0.1202, rel=2e-3)


def extra_memory_in_percent(copies):
    X, y, offset = policies(copies)
    fitter(X[::100], y[::100], offset[::100])()  # loads the code
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    fitter(X, y, offset)()
    return 100 * (status("VmHWM") - before) * 2**20 / X.memory_usage().sum()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(measure):
    name = "extra memory: four splines by REML, as a share of the frame"
    assert measure(name, "fastrisk", partial(in_new_process, extra_memory_in_percent, 1), "%") < 100


def seconds(copies, weight):
    X, y, offset = policies(copies)
    weights = np.full(len(y), weight)
    began = time.perf_counter()
    METHOD.fit(X, y, offset=offset, sample_weight=weights)
    return time.perf_counter() - began


def test_growth(measure):
    """Ten copies at a tenth of the weight have the same likelihood. At full weight their noise would pass for signal,
    and the splines would take nearly twice the degrees of freedom, and more rounds."""
    seconds(1, 1.0)  # warms up
    name = "time at ten times the rows: four splines by REML, from 678k policies, at equal total weight"
    assert measure(name, "fastrisk", lambda: seconds(10, 0.1) / seconds(1, 1.0), "times") < 13
