"""What a user could do about an error or a warning, as data that each front end words in its own terms."""

import enum
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self


class Advice(enum.Enum):
    ANOTHER_K = enum.auto()
    AUTOMATIC_METHOD = enum.auto()
    COMPARE_CHAINS = enum.auto()
    DIAGONAL = enum.auto()
    DROP_ONE_COLUMN = enum.auto()
    FEWER_CHAINS = enum.auto()
    FEWER_CLUSTERS = enum.auto()
    FEWER_COMPONENTS = enum.auto()
    FEWER_DRAWS = enum.auto()
    FEWER_FEATURES = enum.auto()
    FEWER_ROWS = enum.auto()
    FEWER_SAMPLES = enum.auto()
    FIX_K = enum.auto()
    GIVE_TIMEOUT = enum.auto()
    LEARN_BACKGROUND = enum.auto()
    LONGER_TIMEOUT = enum.auto()
    MARK_AS_MISSING = enum.auto()
    MERGE = enum.auto()
    MORE_COMPONENTS = enum.auto()
    MORE_DRAWS = enum.auto()
    OPEN_DRAWS = enum.auto()
    PROBABILITIES = enum.auto()
    SPARSE_WEIGHTS = enum.auto()
    SUMMARIES = enum.auto()
    FEWER_LEVELS = enum.auto()
    PLAIN_MIXTURE = enum.auto()
    WIDER_RANGE = enum.auto()
    # For files.
    CHECK_LAYOUT = enum.auto()
    CHOOSE_COLUMNS = enum.auto()
    COMMENTS = enum.auto()
    DATA_SET = enum.auto()
    DROP_LAST_ROW = enum.auto()
    DROP_ROW = enum.auto()
    KEEP_LAST_ROW = enum.auto()
    MATRIX = enum.auto()
    MEND_FILE = enum.auto()
    NAME_DECIMAL = enum.auto()
    NAME_DELIMITER = enum.auto()
    NAME_ENCODING = enum.auto()
    NAME_HEADER = enum.auto()
    NO_COMMENTS = enum.auto()
    OTHER_SPILLOVER = enum.auto()
    SHEET = enum.auto()


PYTHON_WORDS = {
    Advice.ANOTHER_K: "try another n_components",
    Advice.AUTOMATIC_METHOD: 'try method="auto"',
    Advice.COMPARE_CHAINS: "compare the chains",
    Advice.DIAGONAL: 'use covariance="diag"',
    Advice.DROP_ONE_COLUMN: "drop one of them",
    Advice.FEWER_CHAINS: "lower chains",
    Advice.FEWER_CLUSTERS: "ask for fewer clusters",
    Advice.FEWER_COMPONENTS: "lower n_components",
    Advice.FEWER_DRAWS: "lower draws",
    Advice.FEWER_FEATURES: "reduce the features, as by principal components",
    Advice.FEWER_ROWS: "use fewer rows",
    Advice.FEWER_SAMPLES: "lower n_samples",
    Advice.FIX_K: "fix n_components at a likely value",
    Advice.GIVE_TIMEOUT: "pass a timeout, which replaces that budget",
    Advice.LEARN_BACKGROUND: "pass outliers=True to learn their weight",
    Advice.LONGER_TIMEOUT: "raise timeout",
    Advice.MARK_AS_MISSING: "if it stands for a missing cell, pass Transform(missing=...)",
    Advice.MERGE: "merge components",
    Advice.MORE_COMPONENTS: "raise n_components",
    Advice.MORE_DRAWS: "pass a larger draws",
    Advice.OPEN_DRAWS: "pass draws=None to run until converged",
    Advice.PROBABILITIES: "use predict_proba",
    Advice.SPARSE_WEIGHTS: "use Prior(concentration=0.01)",
    Advice.SUMMARIES: "use mean(), std() or interval(), which need no such array",
    Advice.FEWER_LEVELS: "check that by names the samples and not the rows, or join some",
    Advice.PLAIN_MIXTURE: "fit so many Gaussians with fastgmm.sample",
    Advice.WIDER_RANGE: "pass a wider range as n_components",
    Advice.CHECK_LAYOUT: "check the delimiter, decimal and header of fastgmm.File",
    Advice.CHOOSE_COLUMNS: "choose the features with fastgmm.File(path, columns)",
    Advice.COMMENTS: "comments=True if they are not",
    Advice.DATA_SET: "choose with fastgmm.File(path, data_set=...)",
    Advice.DROP_LAST_ROW: "leave it out with fastgmm.File(path, drop_rows=[-1])",
    Advice.DROP_ROW: "leave the row out with fastgmm.File(path, drop_rows=[{row}])",
    Advice.KEEP_LAST_ROW: "pass keep_last_row=True there",
    Advice.MATRIX: "pass one of those, or name it as the layer or obsm of fastgmm.File",
    Advice.MEND_FILE: "mend the file",
    Advice.NAME_DECIMAL: "name the mark with fastgmm.File(path, decimal=...)",
    Advice.NAME_DELIMITER: "name the separator with fastgmm.File(path, delimiter=...)",
    Advice.NAME_ENCODING: 'name its encoding, as in fastgmm.File(path, encoding="cp1252")',
    Advice.NAME_HEADER: "pass fastgmm.File(path, header={line}) or header=0",
    Advice.NO_COMMENTS: "if they are rows, pass fastgmm.File(path, comments=False)",
    Advice.OTHER_SPILLOVER: "pass fastgmm.File(path, spillover=...) another matrix or False",
    Advice.SHEET: "choose with fastgmm.File(path, sheet=...)",
}


def several(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int = 10) -> str:
    """With commas between them, and with a count in place of any past the first `most`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _worded(
    cause: str, advice: tuple[Advice, ...], details: dict[str, Any], words: Mapping[Advice, str]
) -> str:
    """An empty wording means that this front end cannot follow that advice."""
    options = dict.fromkeys(words[item].format(**details) for item in advice if words[item])
    return f"{cause}; {', or '.join(options)}" if options else cause


class Message(str):
    """The text of an error or a warning in Python's terms, which keeps its cause and its advice apart."""

    cause: str
    advice: tuple[Advice, ...]
    details: dict[str, Any]  # What a wording may fill in, such as a row's number.

    def __new__(cls, cause: str, *advice: Advice, **details: Any) -> Self:
        message = super().__new__(cls, _worded(cause, advice, details, PYTHON_WORDS))
        message.cause = cause
        message.advice = advice
        message.details = details
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Message, **self.details), (self.cause, *self.advice)

    @classmethod
    def of(cls, problem: BaseException) -> "Message":
        """That of any exception or warning."""
        if problem.args and isinstance(problem.args[0], Message):
            return problem.args[0]
        return cls(str(problem))

    def about(self, subject: object) -> "Message":
        return Message(f"{subject}: {self.cause}", *self.advice, **self.details)

    def worded(self, words: Mapping[Advice, str]) -> str:
        return _worded(self.cause, self.advice, self.details, words)
