"""Policy files: TOML, in format 1.

The options come first, then the promise, the calibration and the table. The last line is `[end]`,
since a file that was cut short could otherwise pass for another policy.
"""

import tomllib
from collections.abc import Callable, Mapping
from typing import Any

from polars_utility.errors import FileError, SpecificationError, UtilityError
from polars_utility.labels import Label, Labels, from_texts
from polars_utility.policy.rule import Rule, check_complete, settings_of
from polars_utility.policy.targets import Promise
from polars_utility.probabilities.calibration import Calibration
from polars_utility.tables.table import Table
from polars_utility.text.delimited import decode
from polars_utility.text.records import Record
from polars_utility.text.storage import Location, StorageOptions, read_bytes, shown, write_bytes

FORMAT = 1
_MOST_BYTES = 2**30
_NO_TABLE = {"kind": "likeliest outcome"}


def as_toml(rule: Rule) -> str:
    import tomli_w

    check_complete(rule)
    document = {"format": FORMAT, **settings_of(rule)}
    if rule.promise:
        document["promise"] = {"fingerprint": rule.fingerprint, **rule.promise.to_data()}
    if rule.calibration:
        document["calibration"] = rule.calibration.to_data()
    document["table"] = rule.table.to_data() if rule.table else _NO_TABLE
    return tomli_w.dumps(document) + "\n[end]\n"


def write(rule: Rule, path: Location, storage_options: StorageOptions) -> None:
    write_bytes(path, as_toml(rule).encode(), storage_options)


def read[R: Rule](build: Callable[..., R], path: Location, storage_options: StorageOptions) -> R:
    """`build` takes the arguments of `Policy`, and the promise."""
    content = read_bytes(path, storage_options, _MOST_BYTES)
    try:
        return _from_document(build, tomllib.loads(decode(content, "The file")))
    except tomllib.TOMLDecodeError as error:
        raise FileError(f"{shown(path)} is not valid TOML: {error}.") from None
    except UtilityError as error:
        raise FileError(f"Cannot use the policy {shown(path)}. {error.cause}") from None


def _from_document[R: Rule](build: Callable[..., R], document: dict[str, Any]) -> R:
    with Record(document, "the policy") as record:
        version = record.take("format", int)
        if version != FORMAT:
            later = " A later release wrote it; upgrade polars-utility." * (version > FORMAT)
            raise FileError(f"Its 'format' is {version}, and this release reads {FORMAT}.{later}")
        if record.take("end", dict, None) is None:
            raise FileError("Its last line, '[end]', is missing, so it may have been cut short.")
        if document["end"]:
            raise FileError(f"The keys {[*document['end']]} follow '[end]'; move them above it.")
        abstain_as = record.take("abstain_as", Label, "abstain")
        if record.take("abstain_as_null", bool, False):
            if "abstain_as" in document:
                raise SpecificationError("Give 'abstain_as' or 'abstain_as_null', not both.")
            abstain_as = None
        arguments = {
            "columns": _columns(record, document.get("columns")),
            "labels": record.take("labels", str, None),
            "outcomes": record.take("outcomes", Labels, None),
            "logits": record.take("logits", bool, False),
            "temperature": record.take("temperature", float, 1.0),
            "abstain_below": record.take("abstain_below", float, None),
            "abstain_as": abstain_as,
            "default": record.take("default", Label, None),
            "strict": record.take("strict", bool, True),
            "source_priors": _priors(record, "source_priors"),
            "target_priors": _priors(record, "target_priors"),
        }
        promise = record.take("promise", dict, None)
        calibration = record.take("calibration", dict, None)
        table = record.take("table", dict)
    promised_for = None if promise is None else promise.pop("fingerprint", None)
    rule = build(
        u=None if table == _NO_TABLE else Table.from_data(table),
        calibration=None if calibration is None else Calibration.from_data(calibration),
        promise=None if promise is None else Promise.from_data(promise),
        **arguments,
    )
    check_complete(rule)
    if rule.promise and promised_for != rule.fingerprint:
        raise FileError(
            f"The 'fingerprint' in 'promise' is {promised_for!r}, but the rule's is "
            f"{rule.fingerprint!r}: it was changed after the promise was made. Undo the change, or "
            "fit the policy anew. If you remove the promise, take its prices out of the cells too."
        )
    return rule


def _columns(record: Record, given: object) -> Any:
    if not isinstance(given, Mapping):
        return record.take("columns", tuple[str, ...] if isinstance(given, list) else str)
    with Record(record.take("columns", dict), "'columns'") as each:
        names = [
            each.take(k, tuple[str, ...] if isinstance(v, list) else str) for k, v in given.items()
        ]
    return dict(zip(given, names, strict=True))


def _priors(record: Record, key: str) -> dict[Label, float | str] | None:
    given = record.take(key, dict, None)
    if given is None:
        return None
    with Record(given, repr(key)) as each:
        shares = [each.take(k, str if isinstance(v, str) else float) for k, v in given.items()]
    return dict(zip(from_texts(list(given)), shares, strict=True))
