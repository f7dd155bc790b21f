"""Poses a method and its data as a problem for the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import Architecture, Basis, FourierBasis, under
from fastrisk._data.dataset import Dataset
from fastrisk._data.labels import discover
from fastrisk._data.schema import Schema
from fastrisk._errors import BadColumnError
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._features import Features
from fastrisk._fitting.additive import with_own_columns
from fastrisk._fitting.features import choose_basis, choose_schema
from fastrisk._fitting.levels import LevelShares, with_averages
from fastrisk._hypotheses import Parametric, without_columns
from fastrisk._links import BERNOULLI_LINKS, CLASS_LINKS, Link
from fastrisk._models import Additive, Conditional, Constant, Linear
from fastrisk._network import Network, NetworkHypothesis
from fastrisk._nonlinear import Curve, Nonlinear
from fastrisk._solution import Constraints
from fastrisk._specification import Specification
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.algorithms import GD, LBFGS
from fastrisk.families import Family, Gaussian
from fastrisk.losses import Loss, Squared


@dataclass(eq=False)
class Problem:
    """A method bound to rows. It is changed only by `replace`, but is not frozen, which would slow every small fit."""

    method: Specification
    srm: SRM
    dataset: Dataset
    """The rows, encoded and matched to the schema. A fold in memory keeps those of the whole call."""
    inputs: Data
    basis: Basis | None
    link: Link
    family: Family | None
    classes: NDArray[Any] | None
    outputs: int
    schema: Schema | None = None
    """Of a frame. The engine's columns, and so `constraints` and a `Solution`, are in its `order`."""
    had_offset: bool = False
    described: Data | None = None
    """The rows in which the schema's levels were found. Any other `inputs`, such as a fold, may lack some."""
    level_shares: LevelShares = field(default_factory=LevelShares)

    @classmethod
    def pose(cls, method: Specification, rows: Dataset, classes: NDArray[Any] | None = None) -> Self:
        """Without `classes`, they are those that the rows have."""
        model = method._scores
        family = method.model.family if isinstance(method.model, Conditional) else None
        link: Link = (family or method.strategy.loss).link
        if not rows.has_inputs and not isinstance(model, Constant):
            raise TypeError("X is None, which only a Constant model allows")
        if isinstance(model, Additive):
            rows = with_own_columns(rows, model)
        if classes is not None:
            rows = rows.encoded(classes, link != Link.SOFTMAX)
        elif link in CLASS_LINKS:
            find = partial(discover, binary=link != Link.SOFTMAX, proportions=link in BERNOULLI_LINKS)
            rows, classes = rows.classified(find, link != Link.SOFTMAX, levels=not isinstance(model, Constant))
        outputs = len(classes) if link == Link.SOFTMAX and classes is not None else 1
        layouts = ("csr", "csc") if isinstance(method.algorithm, GD | LBFGS) and isinstance(model, Linear) else ("csr",)
        rows, schema = choose_schema(rows, method)
        rows = rows.counted()
        inputs = rows.bind(outputs, layouts)
        srm = method.strategy.as_srm(inputs.n, inputs.weight)
        basis = choose_basis(method, srm, inputs, schema)
        if isinstance(model, Network):
            model._require_memory(inputs.columns, outputs)
        described = inputs if rows.has_all_levels else None
        return cls(method, srm, rows, inputs, basis, link, family, classes, outputs, schema, rows.has_offset, described)

    @property
    def data(self) -> Data:
        """The rows, with the model's features as their columns, or under the model if it is not linear."""
        if isinstance(self.method._scores, Constant):
            return without_columns(self.inputs)
        return self.inputs if self.basis is None else under(self.basis, self.inputs, self.outputs)

    @property
    def is_linear(self) -> bool:
        """Whether the scores are linear in the coefficients."""
        return not isinstance(self.basis, Architecture)

    @property
    def kernel(self) -> CompiledLoss:
        if self.family is None:
            loss: Loss = self.method.strategy.loss
            return loss._kernel()
        return self.family._base_kernel() if self.family._is_complete else self.family._base_kernel().with_free_scale()

    @property
    def is_least_squares(self) -> bool:
        """Whether the risk is quadratic."""
        return self.is_linear and (isinstance(self.method.strategy.loss, Squared) or isinstance(self.family, Gaussian))

    def constraints(self, features: int) -> Constraints:
        if isinstance(model := self.method._scores, Network):
            inputs = Features(model, self.schema, self.basis, self.inputs.columns)
            return Constraints.of(inputs, self.srm, self.family).over(model, self.outputs)
        return Constraints.of(Features(model, self.schema, self.basis, features), self.srm, self.family)

    def hypothesis(self, params: Floats, shift: Floats | None = None) -> Parametric:
        inputs = 0 if isinstance(self.method._scores, Constant) else self.inputs.columns
        shift = shift if shift is not None and shift.size else None
        meaning = self.link, self.family, self.classes, self.schema, self.had_offset
        if not self.is_linear:
            kind = Curve if isinstance(self.method._scores, Nonlinear) else NetworkHypothesis
            return kind(self.method.model, params.reshape(-1, 1), inputs, self.basis, shift, *meaning)
        return Parametric(self.method.model, params.reshape(-1, self.outputs), inputs, self.basis, shift, *meaning)

    def _unpenalised_columns(self) -> list[int]:
        """The positions of the categorical columns whose effects have no penalty."""
        assert self.schema is not None
        categorical = [index for index, column in enumerate(self.schema.columns) if column.levels is not None]
        # On a path, `srm` has a lam of 1 and the method has the fit's own.
        if not categorical or self.method.strategy.as_srm(self.inputs.n).lam == 0:
            return categorical
        if isinstance(self.basis, FourierBasis):
            return []
        # The first features of a polynomial are its inputs.
        constraints = self.constraints(self.data.columns)
        penalised = constraints.l1 + constraints.l2 > 0
        penalised[[member for group in constraints.groups for member in group]] = True
        return [index for index in categorical if not penalised[self.schema.spans[index]].any()]

    def _shares(self) -> dict[int, Floats]:
        assert self.schema is not None
        return self.level_shares.of(self.schema, self.inputs, lambda: self.dataset.inputs_of(self.inputs))

    @property
    def _needs_averages(self) -> bool:
        """Whether levels with no training rows are left to the schema. An additive model's terms handle theirs."""
        return not (self.schema is None or self.schema.is_numeric or isinstance(self.basis, AdditiveBasis))

    def lacks_levels(self) -> bool:
        """Whether some level of the schema has no weight in these rows, as may happen in a fold."""
        if not self._needs_averages or self.inputs is self.described:
            return False
        return not all(shares.all() for shares in self._shares().values())

    def with_averages(self, f: Parametric) -> Parametric:
        """The hypothesis with the rule for levels that have no training rows. It reads the rows only if it must."""
        if self.schema is None or not self._needs_averages:
            return f
        may_lack = self.inputs is not self.described
        if not may_lack and not any(column.unused or column.open for column in self.schema.columns):
            return f
        if isinstance(f, NetworkHypothesis):
            return f._with_levels(self._shares(), self.method.strategy.as_srm(self.inputs.n).lam == 0)
        free = self._unpenalised_columns()
        # A penalty itself gives 0 to an indicator with no rows, but random features have no such coefficient.
        if isinstance(self.basis, FourierBasis) and may_lack:
            return with_averages(f, self._shares(), free)
        if not free:
            return f
        shares = self._shares()
        return with_averages(f, {index: shares[index] for index in free}, free)

    @contextmanager
    def naming_columns(self) -> Iterator[None]:
        """Gives the engine's complaint about a column that column's name."""
        try:
            yield
        except BadColumnError as error:
            are_inputs = self.basis is None or not self.is_linear
            if isinstance(self.basis, AdditiveBasis) and isinstance(error.column, int):
                raise BadColumnError(self.basis.names.features[error.column], error.rule) from None
            if not (self.schema and are_inputs and isinstance(error.column, int)):
                raise
            raise BadColumnError(self.schema.feature_names[self.schema.order[error.column]], error.rule) from None
