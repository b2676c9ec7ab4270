"""The report on a policy, as one page."""

from dataclasses import dataclass, field

import polars as pl

from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation.frames import Frame, Keys, as_query, key_names
from polars_utility.policies import Policy
from polars_utility.report import charts, doubts, sections, summary
from polars_utility.report.findings import Baseline, Findings
from polars_utility.report.markup import STYLE, Html, bullets, counted, document, paragraph, tag
from polars_utility.report.periods import by_period
from polars_utility.text.storage import Location, StorageOptions, write_bytes


@dataclass(frozen=True)
class Report:
    """One HTML page, as `report` makes it. A notebook shows it.

    Args:
        title: Its heading.
        body: Its markup, without the head of a document.

    Examples:
        >>> page = pu.report(pl.DataFrame({"p": [0.2, 0.9]}), pu.Policy("p"))
        >>> page.html[:15]
        '<!DOCTYPE html>'
    """

    title: str
    body: str = field(repr=False)

    @property
    def html(self) -> str:
        """The whole document. It has no script, and loads nothing."""
        return document(self.title, Html(self.body))

    def save(self, path: Location, *, storage_options: StorageOptions = None) -> None:
        """Write the page to one file, whole or not at all.

        Args:
            path: A local path, or the URL of an object as text.
            storage_options: The keys and settings for object storage.

        Raises:
            FileError: The file cannot be written.

        Examples:
            >>> import pathlib, tempfile
            >>> page = pu.report(pl.DataFrame({"p": [0.2, 0.9]}), pu.Policy("p"))
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     page.save(pathlib.Path(folder, "report.html"))
        """
        write_bytes(path, self.html.encode(), storage_options)

    def _repr_html_(self) -> str:
        return self.body


def report(
    frame: Frame,
    policy: Policy,
    actual: str | pl.Expr | None = None,
    baseline: Baseline = None,
    by: Keys = None,
    *,
    title: str = "Decision report",
) -> Report:
    """One page that says whether a policy is worth having, and how far to trust that.

    It shows the rule and its fingerprint, the gain over a baseline with its interval, what was
    decided in rows and in the table's own units, how well the probabilities held, whether a promise
    was kept, and what a wrong number in the table would cost. It holds only counts, sums and means.
    The charts need the `plot` extra; without it, the page has the same figures as tables.

    Args:
        frame: The rows, eager or lazy. A lazy frame is read several times, in batches.
        policy: The policy to judge.
        actual: The outcome that each row turned out to have, or null. Without it, the page shows
            what the probabilities lead one to expect.
        baseline: What to compare with: another `Policy`, the name of a column of decisions, an
            expression, or one action. By default, it is the best single action for these rows.
        by: Columns that name a period or another group, of which there may be 2,000.
        title: The page's heading.

    Returns:
        A `Report`, to show in a notebook or to `save`.

    Raises:
        SpecificationError: `policy` is not a `Policy`, there are too many groups, or `actual`
            is given for a policy or a baseline whose actions change the outcome.
        BindingError: A label is not in the policy's table, or `baseline` could mean two things.
        InvalidDataError: The frame is empty, or a row is invalid and the policy is strict.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> rows = pl.DataFrame({"p_bad": [0.01, 0.9] * 50, "truth": ["ok", "bad"] * 50})
        >>> page = pu.report(rows, pu.Policy("p_bad", costs), actual="truth")
        >>> "The policy did better than always choosing “flag”." in page.html
        True
    """
    if not isinstance(policy, Policy):
        raise SpecificationError(
            f"A report is about a Policy, not a {type(policy).__name__}.",
            Advice("policy", "Make one with pu.Policy(columns, table)."),
        )
    rival = isinstance(baseline, Policy) and baseline.plan.per_action
    if actual is not None and (policy.plan.per_action or rival):
        whose = "This policy's" if policy.plan.per_action else "The baseline's"
        raise SpecificationError(
            f"{whose} actions change the outcome, so what happened under the logged actions "
            "does not say what its own would have earned.",
            Advice(
                "no_actual", "Leave actual out, and judge it by evaluate(logged=, propensity=)."
            ),
        )
    try:
        found = Findings(as_query(frame), policy, actual, baseline, key_names(by))
    except InvalidDataError as error:
        lenient = Advice("skip_invalid", "Use policy.replace(strict=False) to count such rows.")
        advice = (lenient if a.remedy == lenient.remedy else a for a in error.advice)
        raise InvalidDataError(error.cause, *advice) from None
    except BindingError as error:
        raise error.without("abstain_as") from None
    calibrated, guesses = doubts.calibration(found), doubts.guesses(found)
    promises, seen = doubts.promises(found), doubts.was_fitted_on_these_rows(found)
    cautions = summary.cautions(found, calibrated, guesses, promises, seen)
    about = [counted(found.n), *_fingerprint(" · policy ", policy)]
    if isinstance(baseline, Policy):
        about += _fingerprint(" · baseline ", baseline)
    body = tag(
        "div",
        tag("style", Html(STYLE)),
        tag("h1", title),
        tag("p", *about, css="note"),
        summary.verdict(found),
        tag("strong", "Bear in mind") if cautions else None,
        bullets(cautions),
        sections.rule(found),
        sections.promise(found, promises),
        sections.decisions(found),
        sections.calibration(found, calibrated),
        sections.sensitivity(found, guesses),
        by_period(found),
        paragraph(
            "Intervals allow for the luck of these rows, taken as independent. They do not allow "
            "for a changing world, for actions that change the outcome, or for rows that the model "
            "was trained on."
            if found.judged
            else None,
            None if charts.available() else "For charts, install polars-utility[plot].",
            css="note",
        ),
        css="utility-report",
    )
    return Report(title, str(body))


def _fingerprint(lead: str, policy: Policy) -> list[str]:
    try:
        return [lead, tag("code", policy.fingerprint)]
    except SpecificationError:
        return [lead, "without a fingerprint, since a cell is an expression and not a formula"]
