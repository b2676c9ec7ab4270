"""`Utility` and `Cost`: what each action is worth under each outcome."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Label, Labels, index_of, listed
from polars_utility.tables import cells as building
from polars_utility.tables import changes, display, files, geometry, presets, stored
from polars_utility.tables.cells import Cells
from polars_utility.tables.formulas.formula import Formula, check_not_columns
from polars_utility.tables.formulas.operations import COMPARISONS
from polars_utility.tables.formulas.tree import walk
from polars_utility.tables.frames import Sheet, from_sheet
from polars_utility.tables.headers import Unit
from polars_utility.tables.utilities import Utilities

type Cell = float | pl.Expr | str
type Parameters = Mapping[str, float] | None


class Table:
    """What `Utility` and `Cost` share. Tables are immutable and picklable.

    Two tables are equal when their kind, their labels and their cells are, once parameters are
    filled in. `table[outcome, action]` gives one cell: a number, or an expression if it is per row.

    Args:
        table: `{outcome: {action: cell}}`, with every pair. A cell is a number, a formula in text
            such as `"0.9 * amount"`, or a Polars expression.
        parameters: Named numbers that formulas may use.

    Raises:
        SpecificationError: A pair is missing, or a cell or a parameter makes no sense.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> isinstance(costs, pu.Table), costs["bad", "pass"]
        (True, 9.0)
    """

    _sign: ClassVar[float]
    _unit: ClassVar[Unit]
    _parameters: dict[str, float]
    # The cells as they were written, and with the parameters filled in.
    _written: Cells
    _cells: Cells

    def __init__(
        self, table: Mapping[Any, Mapping[Any, Cell]], *, parameters: Parameters = None
    ) -> None:
        self.__setstate__((building.from_mapping(table), parameters))

    @classmethod
    def _of(cls, cells: Cells, parameters: Parameters = None) -> Self:
        table = cls.__new__(cls)
        table.__setstate__((cells, parameters))
        return table

    def __getstate__(self) -> tuple[Cells, Parameters]:
        return self._written, self._parameters

    def __setstate__(self, state: tuple[Cells, Parameters]) -> None:
        if type(self) is Table:
            raise SpecificationError("A table needs a sign: use pu.Cost or pu.Utility.")
        written, parameters = state[0], changes.as_parameters(state[1])
        cells = changes.with_parameters(written, parameters)
        building.check_values(cells, self._sign)
        written.values.flags.writeable = cells.values.flags.writeable = False
        self.__dict__.update(_written=written, _cells=cells, _parameters=parameters)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed; build a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    @classmethod
    def from_matrix(
        cls,
        matrix: Any,
        outcomes: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        *,
        parameters: Parameters = None,
    ) -> Self:
        """Build a table from an array or nested lists.

        Args:
            matrix: A row for each outcome and a column for each action.
            outcomes: The labels of the rows; by default 0, 1 and so on.
            actions: The labels of the columns; by default the outcomes.
            parameters: Named numbers that formulas may use.

        Returns:
            The table.

        Raises:
            SpecificationError: The shape does not fit the labels, or a cell makes no sense.

        Examples:
            >>> pu.Cost.from_matrix([[0, 1], [9, 0]], ["ok", "bad"], ["pass", "flag"])["ok", "flag"]
            1.0
        """
        return cls._of(building.from_matrix(matrix, outcomes, actions), parameters)

    @classmethod
    def from_function(
        cls,
        f: Callable[[Any, Any], Cell],
        outcomes: Iterable[Any],
        actions: Iterable[Any] | None = None,
        *,
        parameters: Parameters = None,
    ) -> Self:
        """Build a table by calling a function once for each pair.

        Args:
            f: Gives the cell for `f(outcome, action)`.
            outcomes: The outcomes.
            actions: The actions; by default the outcomes.
            parameters: Named numbers that formulas may use.

        Returns:
            The table.

        Raises:
            SpecificationError: Labels repeat, the table is too large, or a cell makes no sense.

        Examples:
            >>> pu.Cost.from_function(lambda demand, stock: abs(demand - stock), [0, 5, 10])[10, 0]
            10.0
        """
        rows, columns = building.axes(outcomes, actions)
        cells = building.from_rows(rows, columns, ([f(o, a) for a in columns] for o in rows))
        return cls._of(cells, parameters)

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame | pl.LazyFrame, *, parameters: Parameters = None
    ) -> Self:
        """Build a table from a frame, laid out as a table file is.

        Args:
            frame: Wide, with the outcomes and then a column for each action, or long, with a row
                for each pair.
            parameters: Named numbers that formulas may use.

        Returns:
            The table.

        Raises:
            FileError: The layout is unclear, a pair is missing, or a header names the other unit.

        Examples:
            >>> wide = pl.DataFrame({"outcome": ["ok", "bad"], "pass": [0, 9], "flag": [1, 0]})
            >>> pu.Cost.from_frame(wide)["bad", "pass"]
            9.0
        """
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            raise SpecificationError(
                f"from_frame takes a Polars frame, not {type(frame).__name__}. "
                "For pandas, pass pl.from_pandas(frame.reset_index())."
            )
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        return cls._of(from_sheet(Sheet(frame.columns, frame.get_columns()), cls._unit), parameters)

    @classmethod
    def read(
        cls,
        path: str | Path,
        *,
        sheet: str | None = None,
        parameters: Parameters = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Read a table from a CSV, TSV, xlsx, JSON or TOML file.

        Args:
            path: The file, or its URL in a bucket.
            sheet: The sheet of a workbook, where several could be the table.
            parameters: Named numbers that formulas may use. They add to, or replace, those in a
                JSON or TOML file.
            storage_options: Credentials and settings for a bucket, as Polars takes them.

        Returns:
            The table.

        Raises:
            FileError: The file cannot be read, its layout is unclear, or its name or a header
                names the other unit.
            SpecificationError: A cell makes no sense.

        Examples:
            >>> import pathlib, tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "costs.csv")
            ...     _ = path.write_text("outcome,pass,flag\\nok,0,fee\\nbad,9,0\\n")
            ...     pu.Cost.read(path, parameters={"fee": 2})["ok", "flag"]
            2.0
        """
        given = changes.as_parameters(parameters)
        with files.blamed(path):
            cells, in_file = files.read(path, cls._unit, sheet, storage_options)
            known = {*in_file, *cells.names}
            # A misspelt name would leave the file's own value in force.
            if in_file and (unknown := [name for name in given if name not in known]):
                raise SpecificationError(
                    f"No formula uses {listed(unknown)}; its parameters are {listed(in_file)}."
                )
            return cls._of(cells, {**in_file, **given})

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Table:
        """Rebuild a table from what `to_data` gave. No code is run.

        Args:
            data: The plain data.

        Returns:
            A `Cost` or a `Utility`, as the data says.

        Raises:
            SpecificationError: A key is unknown, missing or of the wrong type.

        Examples:
            >>> costs = pu.Cost.zero_one(["cat", "dog"])
            >>> pu.Table.from_data(costs.to_data()) == costs
            True
        """
        cells, unit, parameters = stored.from_data(data)
        kind = Cost if unit == "cost" else Utility
        if not issubclass(kind, cls):
            raise SpecificationError(f"The table's 'unit' is {unit!r}; use pu.{kind.__name__}.")
        return kind._of(cells, parameters)

    def to_data(self) -> dict[str, Any]:
        """Give the table as dicts, lists, text and numbers, as a policy file holds it.

        Returns:
            The unit, the labels, the parameters and the cells. Nothing is rounded.

        Raises:
            SpecificationError: A cell is an expression other than a bare column.

        Examples:
            >>> pu.Cost({"bad": {"pass": "2 * amount", "flag": 0}}).to_data()["cells"]
            {'bad': {'pass': '2 * amount', 'flag': 0.0}}
        """
        return stored.to_data(self._written, self._unit, self._parameters)

    def to_frame(self, *, long: bool = False) -> pl.DataFrame:
        """Give the table as a frame that `from_frame` takes, with parameters filled in.

        Args:
            long: Give a row for each pair, not a column for each action.

        Returns:
            The cells in the table's own units. A column that has a formula is text.

        Raises:
            SpecificationError: A cell is an expression other than a bare column.

        Examples:
            >>> pu.Cost({"bad": {"pass": 9, "flag": 0}}).to_frame(long=True).rows()
            [('bad', 'pass', 9.0), ('bad', 'flag', 0.0)]
        """
        return display.as_frame(self._cells, self._unit, long)

    @property
    def outcomes(self) -> Labels:
        """The outcomes, in order."""
        return self._cells.outcomes

    @property
    def actions(self) -> Labels:
        """The actions, in order. A tie goes to the earlier one."""
        return self._cells.actions

    @property
    def parameters(self) -> dict[str, float]:
        """The named numbers that formulas may use."""
        return dict(self._parameters)

    @property
    def columns(self) -> list[str]:
        """The columns that per-row cells read."""
        return self._cells.names

    @property
    def column_kinds(self) -> dict[str, str | None]:
        """How each of `columns` is used: "number", "text", "flag", or None if that is open."""
        kinds: dict[str, str | None] = dict.fromkeys(self.columns)
        for cell in self._cells.per_row.values():
            for name, kind in cell.uses if isinstance(cell, Formula) else ():
                kinds[name] = kinds[name] or kind
        return kinds

    @property
    def null_tests(self) -> dict[str, frozenset[str]]:
        """The columns that formulas test for null or fill, with the constants that each meets."""
        cells = self._cells.per_row.values()
        nodes = [node for cell in cells if isinstance(cell, Formula) for node in walk(cell.root)]
        tested = [x for n in nodes if n.op in ("IS NULL", "COALESCE") for x in n.operands]
        texts: dict[str, set[str]] = {x.value: set() for x in tested if x.op == "name"}
        for node in nodes:
            for name in texts.keys() & {x.value for x in node.operands if x.op == "name"}:
                texts[name] |= {x.value for x in node.operands if x.op == "constant"}
        return {name: frozenset(found) for name, found in texts.items()}

    @property
    def compared_texts(self) -> dict[str, frozenset[str]]:
        """For each of `columns`, the texts that it, or a part of it, is tested for."""
        texts: dict[str, set[str]] = {name: set() for name in self.columns}
        formulas = (cell for cell in self._cells.per_row.values() if isinstance(cell, Formula))
        for test in (node for cell in formulas for node in walk(cell.root)):
            if test.op in (*COMPARISONS, "IN", "LIKE"):
                found = [test.value, *(x.value for x in test.operands if x.op == "constant")]
                for name in (x.value for x in walk(test) if x.op == "name"):
                    texts[name].update(value for value in found if isinstance(value, str))
        return {name: frozenset(found) for name, found in texts.items()}

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 hash of the labels and the cells, however their formulas are spelled."""
        return stored.digest(self._written, self._unit, self._parameters)

    @functools.cached_property
    def utilities(self) -> Utilities:
        """The table as utilities, in the form that computations take."""
        return Utilities(self._cells, self._sign, tuple(self._parameters))

    def __getitem__(self, pair: tuple[Label, Label]) -> float | pl.Expr:
        place = self._place(pair)
        cell = self._cells.at(*place)
        if isinstance(cell, float):
            return cell
        return building.expression_of(cell, self._cells.where(*place))

    def _place(self, pair: tuple[Label, Label]) -> tuple[int, int]:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise SpecificationError(f"A cell is named by (outcome, action), not by {pair!r}.")
        outcome = index_of(pair[0], self.outcomes, "outcomes")
        return outcome, index_of(pair[1], self.actions, "actions")

    def check_columns(self, names: Container[str]) -> None:
        """Check that no parameter is also a column, since a formula could then mean either.

        Args:
            names: The names of a frame's columns.

        Raises:
            BindingError: One of them is a parameter.

        Examples:
            >>> pu.Cost({"bad": {"pass": "fee"}}, parameters={"fee": 2}).check_columns(["amount"])
        """
        check_not_columns(self._parameters, names)

    def at(self, /, **values: float | str) -> Self:
        """Give parameters other values, or fix columns at one value for all rows.

        Formulas stay formulas, and one that is left with no column is a number.

        Args:
            **values: A number for a parameter; a number, text or a Boolean for a column.

        Returns:
            A new table.

        Raises:
            BindingError: A name is neither a parameter nor a column of the table.
            SpecificationError: A cell makes no sense with these values.

        Examples:
            >>> loans = pu.Cost({"default": {"lend": "lgd * amount"}}, parameters={"lgd": 0.75})
            >>> loans.at(lgd=0.6, amount=5000)["default", "lend"]
            3000.0
        """
        known = dict.fromkeys([*self._parameters, *self._written.names])
        if unknown := [name for name in values if name not in known]:
            raise BindingError(
                f"The table has no parameter or column {unknown[0]!r}; it has {listed(known)}."
            )
        columns = {
            n: changes.as_value(n, v) for n, v in values.items() if n not in self._parameters
        }
        parameters: Any = {name: values.get(name, old) for name, old in self._parameters.items()}
        return self._of(changes.with_columns_set(self._written, columns), parameters)

    def charge(self, prices: Mapping[Any, Cell]) -> Self:
        """Make some actions dearer under every outcome: more cost, or less utility.

        Args:
            prices: `{action: amount}`. An amount is a number, a formula or an expression.

        Returns:
            A new table, in which formulas are still formulas.

        Raises:
            BindingError: An action is not in the table.

        Examples:
            >>> pu.Utility({"bad": {"pass": -9, "review": "fee"}}).charge({"review": 5})
            Utility: 1 outcomes x 2 actions
            outcome \\ action  pass   review
            bad                 -9  fee - 5
        """
        if not isinstance(prices, Mapping):
            raise SpecificationError(f"Give the charges as {{action: amount}}, not {prices!r}.")
        cells = self._written
        for action, price in prices.items():
            a = index_of(action, self.actions, "actions")
            amounts = {(k, a): price for k in range(len(self.outcomes))}
            cells = changes.with_amounts(cells, amounts, -self._sign)
        return self._of(cells, self._parameters)

    def add(self, amounts: Mapping[tuple[Any, Any], Cell]) -> Self:
        """Add to some cells, in the table's own units: to a `Cost`, more cost.

        Args:
            amounts: `{(outcome, action): amount}`, each a number, a formula or an expression.

        Returns:
            A new table, in which formulas are still formulas.

        Raises:
            BindingError: An outcome or an action is not in the table.

        Examples:
            >>> pu.Cost.zero_one(["ok", "bad"]).add({("bad", "ok"): 8})["bad", "ok"]
            9.0
        """
        placed = {self._place(pair): amount for pair, amount in amounts.items()}
        if len(placed) < len(amounts):
            raise SpecificationError(f"Two of {listed(amounts)} name the same cell.")
        return self._of(changes.with_amounts(self._written, placed, 1.0), self._parameters)

    def with_cell(self, outcome: Label, action: Label, value: Cell) -> Self:
        """Replace one cell.

        Args:
            outcome: The cell's outcome.
            action: The cell's action.
            value: A number, a formula or an expression, in the table's own units.

        Returns:
            A new table.

        Raises:
            BindingError: The outcome or the action is not in the table.

        Examples:
            >>> pu.Cost.zero_one(["ok", "bad"]).with_cell("bad", "ok", "amount").columns
            ['amount']
        """
        place = self._place((outcome, action))
        cell = building.as_cell(value, self._cells.where(*place))
        return self._of(self._written.replaced({place: cell}), self._parameters)

    def with_action(self, name: Label, value: Cell | Mapping[Any, Cell]) -> Self:
        """Add an action, after the others.

        Args:
            name: Its label.
            value: One cell for all outcomes, or `{outcome: cell}`.

        Returns:
            A new table.

        Raises:
            SpecificationError: The label is taken, or an outcome has no cell.

        Examples:
            >>> pu.Cost.zero_one(["cat", "dog"]).with_action("unsure", 0.2)
            Cost: 2 outcomes x 3 actions
            outcome \\ action  cat  dog  unsure
            cat                 0    1     0.2
            dog                 1    0     0.2
        """
        return self._of(building.with_action(self._written, name, value), self._parameters)

    def numbered(self, actions: Sequence[int]) -> Self:
        """Keep only some actions, each labelled by its position.

        Args:
            actions: The positions of the actions to keep.

        Returns:
            A new table.

        Raises:
            IndexError: The table has no action at one of the positions.

        Examples:
            >>> pu.Cost.zero_one(["a", "b", "c"]).numbered([0, 2]).actions
            (0, 2)
        """
        cells, new = self._written, {a: i for i, a in enumerate(actions)}
        per_row = {(k, new[a]): cell for (k, a), cell in cells.per_row.items() if a in new}
        kept = Cells(cells.outcomes, tuple(actions), cells.values[:, actions], per_row)
        return self._of(kept, self._parameters)

    def thresholds(self, outcome: Label | None = None) -> pl.DataFrame:
        """For two outcomes, find the range of probability in which each action is chosen.

        Exactly at a cut, the action declared first is taken.

        Args:
            outcome: The outcome whose probability is meant; by default 1 or True.

        Returns:
            `action`, `lower` and `upper`, from the lowest probabilities to the highest.

        Raises:
            SpecificationError: The table has per-row cells, or other than two outcomes.
            BindingError: `outcome` is needed, or is not in the table.

        Examples:
            >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
            >>> costs.thresholds("bad").rows()
            [('pass', 0.0, 0.1), ('flag', 0.1, 1.0)]
        """
        return geometry.thresholds(self.utilities, outcome)

    def boundaries(self) -> pl.DataFrame:
        """Find the hyperplanes between the regions of neighbouring actions.

        Regions without volume, such as those of actions with a forbidden cell, are left out.

        Returns:
            `action`, `neighbour` and `weights`. `action` is the better of the two where the
            weights times the probabilities sum to above 0.

        Raises:
            SpecificationError: The table has per-row cells, or over 256 actions.

        Examples:
            >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
            >>> costs.boundaries().rows()
            [('pass', 'flag', {'ok': 1.0, 'bad': -9.0})]
        """
        return geometry.boundaries(self.utilities)

    def never_chosen(self) -> list[Label]:
        """Find the actions that `decide` takes under no probabilities at all.

        Returns:
            Their labels, in order.

        Raises:
            SpecificationError: The table has per-row cells.

        Examples:
            >>> pu.Cost.zero_one(["cat", "dog"]).with_action("unsure", 0.6).never_chosen()
            ['unsure']
        """
        return geometry.never_chosen(self.utilities)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table):
            return NotImplemented
        return self._key() == other._key() and np.array_equal(
            self._cells.values, other._cells.values
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        per_row = frozenset(
            (place, cell if isinstance(cell, Formula) else cell.meta.serialize())
            for place, cell in self._cells.per_row.items()
        )
        return self._unit, repr(self.outcomes), repr(self.actions), per_row

    def __repr__(self) -> str:
        return display.as_text(self._written, type(self).__name__, self._parameters)

    def _repr_html_(self) -> str:
        return display.as_html(self._written, type(self).__name__, self._parameters)


class Utility(Table):
    """What each action is worth under each outcome. Larger is better.

    Args:
        table: `{outcome: {action: utility}}`, with every pair. A cell is a number, a formula in
            text such as `"0.9 * amount"`, or a Polars expression. `-inf` forbids the action
            wherever that outcome is possible.
        parameters: Named numbers that formulas may use.

    Raises:
        SpecificationError: A pair is missing, or a cell or a parameter makes no sense.

    Examples:
        >>> bet = pu.Utility({"win": {"bet": 100, "keep": 40}, "lose": {"bet": 0, "keep": 40}})
        >>> pl.DataFrame({"p_win": [0.3, 0.5]}).select(pu.decide("p_win", bet)).rows()
        [('keep',), ('bet',)]
    """

    _sign = 1.0
    _unit = "utility"

    @classmethod
    def identity(cls, outcomes: Iterable[Any]) -> Self:
        """Build the table that gives 1 for naming the right outcome, and else 0.

        Args:
            outcomes: The outcomes, which are also the actions.

        Returns:
            The table.

        Raises:
            SpecificationError: The outcomes are empty, repeat or are too many.

        Examples:
            >>> pu.Utility.identity(["cat", "dog"])["cat", "cat"]
            1.0
        """
        return cls._of(presets.matches(outcomes, right=1, wrong=0))


class Cost(Table):
    """What each action costs under each outcome. Results are still utilities: costs negated.

    Args:
        table: `{outcome: {action: cost}}`, with every pair. A cell is a number, a formula in text
            such as `"0.9 * amount"`, or a Polars expression. `inf` forbids the action wherever
            that outcome is possible.
        parameters: Named numbers that formulas may use.

    Raises:
        SpecificationError: A pair is missing, or a cell or a parameter makes no sense.

    Examples:
        >>> ok, bad = {"lend": 0, "decline": 300}, {"lend": "lgd * amount", "decline": 0}
        >>> pu.Cost({"ok": ok, "bad": bad}, parameters={"lgd": 0.75})
        Cost: 2 outcomes x 2 actions, lgd = 0.75
        outcome \\ action          lend  decline
        ok                           0      300
        bad               lgd * amount        0
    """

    _sign = -1.0
    _unit = "cost"

    @classmethod
    def zero_one(cls, outcomes: Iterable[Any]) -> Self:
        """Build the table that charges 1 for naming a wrong outcome, and else 0.

        Args:
            outcomes: The outcomes, which are also the actions.

        Returns:
            The table.

        Raises:
            SpecificationError: The outcomes are empty, repeat or are too many.

        Examples:
            >>> pu.Cost.zero_one(["cat", "dog"])["cat", "dog"]
            1.0
        """
        return cls._of(presets.matches(outcomes, right=0, wrong=1))

    @classmethod
    def ordinal(cls, outcomes: Iterable[Any], power: float = 1) -> Self:
        """Build the table that charges the distance between two positions in an order.

        Args:
            outcomes: The outcomes in order, which are also the actions.
            power: The power to which the distance is raised.

        Returns:
            The table.

        Raises:
            SpecificationError: The power is not above 0, or the outcomes repeat.

        Examples:
            >>> pu.Cost.ordinal(["low", "mid", "high"], power=2)["low", "high"]
            4.0
        """
        return cls._of(presets.ordinal(outcomes, power))

    @classmethod
    def from_tree(
        cls,
        parents: Mapping[Any, Any],
        *,
        inner: bool = False,
        actions: Iterable[Any] | None = None,
    ) -> Self:
        """Build the table that charges the length of the path between two nodes of a tree.

        Args:
            parents: `{node: parent}`. The leaves are the outcomes, and by default the actions.
            inner: Offer all other nodes as actions too.
            actions: The nodes to offer as actions.

        Returns:
            The table.

        Raises:
            SpecificationError: The nodes do not form one tree, or an action is not in it.

        Examples:
            >>> tree = {"cat": "pet", "dog": "pet", "pet": "thing", "car": "thing"}
            >>> pu.Cost.from_tree(tree, actions=["cat", "dog", "car", "pet"])
            Cost: 3 outcomes x 4 actions
            outcome \\ action  cat  dog  car  pet
            cat                 0    2    3    1
            dog                 2    0    3    1
            car                 3    3    0    2
        """
        return cls._of(presets.tree(parents, inner, actions))


type TableLike = Table | Mapping[Any, Mapping[Any, Cell]]


def as_table(table: TableLike) -> Table:
    """A plain nested dict means utilities."""
    return table if isinstance(table, Table) else Utility(table)
