"""Networks with one hidden layer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._bases import Architecture
from fastrisk._data.arrays import numeric, refuse_first
from fastrisk._fastrisk import CompiledModel
from fastrisk._hypotheses import Parametric
from fastrisk._models import Model
from fastrisk._values import Floats, flag, labels_of, whole
from fastrisk.penalties import Parts

VECTORS = 64
"""A fit holds about this many vectors of the parameters."""


class Layers(NamedTuple):
    """The parameters of a network, or anything else with an entry for each."""

    weights: Floats
    biases: Floats
    """Empty in a network without any."""
    output: Floats
    """A column for each score."""
    intercepts: Floats

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])


@dataclass(frozen=True, repr=False)
class Network(Model):
    """Decision functions activation(X @ weights + biases) @ output + intercept.

    Attributes:
        hidden: How many hidden units there are.
        activation: `"relu"`, `"tanh"` or `"erf"`, which is erf(z/√2).
        bias: Whether there are biases and an intercept. Penalties leave them out.
        seed: The seed of the random start.

    Examples:
        >>> x = np.linspace(-3, 3, 200)
        >>> fit = fr.Method(fr.Network(8, "tanh"), fr.ERM("squared")).fit(x, np.sin(x))
        >>> fit.predict([np.pi / 2]).round(2), fit.weights.shape
        (array([1.]), (1, 8))
    """

    hidden: int
    activation: Literal["relu", "tanh", "erf"] = "relu"
    bias: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        self._set(
            hidden=whole("hidden", self.hidden, 1), bias=flag("bias", self.bias), seed=whole("seed", self.seed, 0)
        )
        if self.activation not in ("relu", "tanh", "erf"):
            raise ValueError(f"activation must be 'relu', 'tanh' or 'erf', not {self.activation!r}")

    @property
    def intercept(self) -> bool:
        """Whether there is an intercept."""
        return self.bias

    def at(  # type: ignore[override]
        self, *, weights: ArrayLike, output: ArrayLike, biases: ArrayLike | None = None, intercept: ArrayLike = 0.0
    ) -> NetworkHypothesis:
        """Picks a hypothesis by its parameters.

        Args:
            weights: Shape (d, hidden).
            output: Shape (hidden,), or (hidden, K) for K classes.
            biases: Shape (hidden,). The default is zeros.
            intercept: A number, or one for each class.

        Returns:
            The hypothesis, with those four attributes. Its `coef` is the weights row by row, the biases and the output.

        Examples:
            >>> fr.Network(2).at(weights=[[1, -1]], output=[1, 1])([-2, 3])  # the absolute value
            array([2., 3.])
        """
        given = {"weights": weights, "biases": np.zeros(self.hidden) if biases is None else biases, "output": output}
        if labels_of(weights):
            raise TypeError(f"the weights of {self!r} go by position, not by name: pass weights.to_numpy()")
        first, biases, last, intercepts = (_finite(*one) for one in (given | {"intercept": intercept}).items())
        if first.ndim != 2 or first.shape[1] != self.hidden or not len(first):
            raise ValueError(f"weights must have shape (d, {self.hidden}), not {first.shape}")
        if biases.shape != (self.hidden,):
            raise ValueError(f"biases must have shape ({self.hidden},), not {biases.shape}")
        if last.ndim > 2 or len(last) != self.hidden or not last.size:
            raise ValueError(f"output must have shape ({self.hidden},) or ({self.hidden}, K), not {last.shape}")
        outputs = last.size // self.hidden
        if intercepts.shape not in [(1,), (outputs,)]:
            raise ValueError(f"intercept has shape {intercepts.shape}, but output has shape {last.shape}")
        if not self.bias and (biases.any() or intercepts.any()):
            raise ValueError("biases and intercept must be 0 in a network with bias=False")
        layers = Layers(first, biases[: self.hidden * self.bias], last, np.broadcast_to(intercepts, outputs))
        return NetworkHypothesis(self, layers.flat()[:, None], len(first), Architecture(self))

    def _size(self, inputs: int, outputs: int) -> int:
        return (inputs + self.bias) * self.hidden + (self.hidden + 1) * outputs

    def _require_memory(self, inputs: int, outputs: int) -> None:
        try:
            _fastrisk.afford(float(VECTORS * (size := self._size(inputs, outputs))))
        except MemoryError:
            raise MemoryError(f"{self!r} on {inputs} columns has {size:,} parameters, too large for memory") from None

    def _compiled(self, inputs: int, outputs: int) -> CompiledModel:
        return CompiledModel.network(inputs, self.hidden, outputs, self.activation, self.bias, self.seed)

    def _spread(self, parts: Parts, outputs: int) -> Parts:
        """A penalty on the inputs, as one on all parameters but the last.

        An input's factor or group covers all of its weights. The output weights are one more group, and have the
        largest factor. Otherwise they could grow while the weights shrink.
        """
        inputs, hidden = len(parts.l1), self.hidden

        def factors(own: Floats) -> Floats:
            last = np.full(hidden * outputs, own.max())
            return Layers(own.repeat(hidden), np.zeros(hidden * self.bias), last, np.zeros(outputs - 1)).flat()

        groups = [tuple(i for j in group for i in range(j * hidden, (j + 1) * hidden)) for group in parts.groups]
        first = (inputs + self.bias) * hidden
        groups += [tuple(range(first, first + hidden * outputs))] if groups else []
        return Parts(factors(parts.l1), factors(parts.l2), tuple(groups))


def _finite(name: str, values: Any) -> Floats:
    array = np.asarray(numeric(name, np.atleast_1d(values)), float)
    refuse_first(name, ~np.isfinite(array), array, "values must be finite")
    return array


@dataclass(frozen=True, eq=False, repr=False)
class NetworkHypothesis(Parametric):
    """A member of a `Network`. `params` is one column of its flat `Layers`, with the biases at `shift`."""

    @property
    def network(self) -> Network:
        assert isinstance(self.basis, Architecture)
        network: Network = self.basis.model
        return network

    @property
    def outputs(self) -> int:
        return (len(self.params) - self.network._size(self.inputs or 0, 0)) // (self.network.hidden + 1)

    def _layers(self, flat: Floats) -> Layers:
        """Views of its parts."""
        hidden, inputs = self.network.hidden, self.inputs or 0
        ends = inputs * hidden, (inputs + self.network.bias) * hidden, flat.size - self.outputs
        weights, biases, output, intercepts = np.split(flat.reshape(-1), ends)
        return Layers(weights.reshape(-1, hidden), biases, output.reshape(hidden, -1), intercepts)

    def _unshifted(self) -> Floats:
        if self.shift is None:
            return self.params
        layers = self._layers(self.params)
        return layers._replace(biases=layers.biases - self.shift @ layers.weights).flat()[:, None]

    def _user_layers(self, flat: Floats | None = None) -> Layers:
        """Its own parameters, or other values, with the inputs in the user's order."""
        layers = self._layers((self._unshifted() if flat is None else flat).copy())
        return layers if self.schema is None else layers._replace(weights=self.schema.to_user(layers.weights))

    def _in_user_units(self) -> Floats:
        return self._user_layers().flat()[:, None]

    @property
    def _feature_names(self) -> tuple[str, ...] | None:
        return self.schema.feature_names if self.schema else None

    @property
    def weights(self) -> Floats:
        """Shape (d, hidden)."""
        return self._user_layers().weights

    @property
    def biases(self) -> Floats:
        """Shape (hidden,). Zeros in a network without any."""
        return self._user_layers().biases if self.network.bias else np.zeros(self.network.hidden)

    @property
    def output(self) -> Floats:
        """Shape (hidden,), or (hidden, K) for K classes."""
        output = self._user_layers().output
        return output[:, 0] if self.outputs == 1 else output

    @property
    def coef(self) -> Floats:
        """Flat: the weights row by row, the biases, and then the output."""
        return self._user_layers().flat()[: -self.outputs]

    @property
    def intercept(self) -> float | Floats:
        """A float, or shape (K,) for K classes."""
        return float(self.params[-1, 0]) if self.outputs == 1 else self.params[-self.outputs :, 0].copy()

    def _with_gradient(self, gradient: Floats) -> Self:
        """The hypothesis whose `coef` and `intercept` are the gradient in its own, given that in `params`."""
        layers = self._layers(gradient)
        if self.shift is not None:
            layers = layers._replace(weights=layers.weights + np.outer(self.shift, layers.biases))
        return replace(self, params=layers.flat()[:, None], shift=None)

    def _with_classes(self, present: NDArray[np.bool_], behind: float) -> Self:
        """With an output for more classes than the `present` ones, which score so far behind."""
        layers = self._layers(self.params)
        output, intercepts = np.zeros((self.network.hidden, len(present))), np.full(len(present), -behind)
        output[:, present], intercepts[present] = layers.output, layers.intercepts
        return replace(self, params=layers._replace(output=output, intercepts=intercepts).flat()[:, None])

    def _with_levels(self, shares: dict[int, Floats], is_centred: bool) -> Self:
        """With no weights for the levels that have no training rows, given each categorical column's shares.

        Centring first moves a column's mean weights into the biases, so that such a level stands for the average one.
        """
        assert self.schema is not None
        before, after = self._layers(self.params), self._layers(self.params.copy())
        for index, found in shares.items():
            weights = after.weights[self.schema.spans[index]]
            if is_centred and self.network.bias:
                after.biases[:] += found @ weights
                weights -= found @ weights
            weights[found == 0] = 0
        if self.shift is not None:
            after.biases[:] += self.shift @ (after.weights - before.weights)
        return replace(self, params=after.flat()[:, None])

    def __repr__(self) -> str:
        names = ["weights", "output", *["biases", "intercept"] * self.network.bias]
        arrays = {name: np.asarray(getattr(self, name)) for name in names}
        shown = (f"{name}={np.array2string(array, separator=', ', threshold=12)}" for name, array in arrays.items())
        return f"{self.model!r}.at({', '.join(shown)})"
