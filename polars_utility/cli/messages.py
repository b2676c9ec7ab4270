"""Errors in the shell's terms: the library's cause, and our own words for each of its remedies."""

import re
from collections.abc import Collection

from polars_utility.errors import Advice, UtilityError
from polars_utility.text import storage

# What to say for each remedy, with its details in braces. A hint that names an option is left out
# if the command lacks that option, and so is a remedy that only Python offers.
WORDING = {
    "abstain_as": "If it marks an abstention, pass --abstain-as {label}.",
    "decimal_mark": "Or pass --decimal . or --decimal , to say which mark the file uses.",
    "exp": "If it is the logarithm of a probability, take its exponential first, and name the "
    "result after its outcome.",
    "fill_null": "Fill the empty cells in, as with 0 for a loss that did not arise.",
    "fill_outcome": "If an empty cell stands for the other outcome, fill that in. If the outcome "
    "is unknown, drop those rows.",
    "format_delta": "Pass --format delta.",
    "fresh_rows": "Use other rows, or let one run of fit both calibrate and promise.",
    "give_loss": "--loss squared gives the mean, and --loss linear the median.",
    "labels": "Name the column of labels with --labels.",
    "limit_per_group": "If it holds per day or per team, pass --over with that column.",
    "list_outcomes": "Pass --outcomes A,B,... to say what each stands for, in order.",
    "logits": "For logits, pass --logits: one column is then read as log-odds, and several may be "
    "log-probabilities.",
    "make_forecast": "Say what the columns mean, as in --forecast normal:mean=m,sd=s.",
    "method": "Pass --method {method}.",
    "more_rows": "Give more rows, or lower the target or --confidence.",
    "name_format": "Or pass --format with one of {formats}.",
    "name_model": "Pass --forecast intervals:NAME with one of {models}.",
    "name_outcome": "Say which with --outcomes.",
    "nan_as_null": "If NaN means missing, write a null or an empty cell in its place.",
    "no_actual": "Leave out --actual.",
    "no_sheet": "Leave out --sheet.",
    "normalize": "If they are votes or counts of outcomes that exclude each other, divide them by "
    "their sum first.",
    "other_unit": "Otherwise give the file as --{unit}.",
    "partition_by": "Name the output's keys with --partition-by {keys}.",
    "per_group": "For a budget in each group, pass --over with its columns.",
    "predict": "For a forecast, use the command predict.",
    "predicted_label": "If it is the score of a predicted label, name that column with --labels.",
    "replace_all": "Pass --replace all to remove all the earlier rows.",
    "replace_keys": "Then name that column alone, as in --replace night.",
    "replace_others": "Pass --replace {keys}.",
    "replace_partitions": "Pass --replace partitions to keep them.",
    "replace_run": "Name the keys that tell runs apart, as in --replace day, to keep the rows of "
    "other runs.",
    "scores_first": "Name the scores with --columns, and their labels with --labels.",
    "set_bounds": "To limit the predictions, pass --lower and --upper.",
    "share_of_rows": "For a share of the rows, write a percentage, as in --capacity review=7%.",
    "sheet": "Choose one with --sheet.",
    "skip_invalid": "Pass --rejects FILE to set such rows aside.",
    "storage_options": "Check the URL, the keys in the environment and each --storage-option.",
    "type_text": "CSV is read as text, unless you pass --types or --infer-types.",
    "use_convex_loss": "Use --loss linear, pinball, squared, huber or linex, or minkowski with q "
    "of at least 1.",
}


def _hint(advice: Advice, flags: Collection[str]) -> str:
    details = {
        name: ",".join(map(str, value)) or "A,B" if isinstance(value, list | tuple) else value
        for name, value in advice.details.items()
    }
    wording = WORDING.get(advice.remedy, "")
    offered = set(re.findall(r"--[a-z][a-z-]*", wording)) <= set(flags)
    return wording.format_map(details) if offered else ""


def worded(error: BaseException, flags: Collection[str], secrets: storage.StorageOptions) -> str:
    """A few plain lines. `flags` are the options of the command that failed."""
    if isinstance(error, UtilityError):
        hints = filter(None, (_hint(advice, flags) for advice in error.advice))
        message = " ".join([error.cause, *dict.fromkeys(hints)])
    else:
        # Polars follows its own errors with hints for Python, and with the whole query.
        message = str(error).strip().partition("\n")[0].partition(", hint:")[0][:1000]
    return storage.redacted(message, secrets)
