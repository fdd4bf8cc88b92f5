"""The command line's words for each piece of advice."""

from fastgmm.advice import Advice

SHELL_WORDS = {
    Advice.ANOTHER_K: "try another -k",
    Advice.AUTOMATIC_METHOD: "try --method auto",
    Advice.COMPARE_CHAINS: "compare the chains in the report",
    Advice.DIAGONAL: "use --covariance diag",
    Advice.FEWER_CHAINS: "lower --chains",
    Advice.FEWER_COMPONENTS: "lower -k",
    Advice.FEWER_DRAWS: "lower --draws",
    Advice.FEWER_ROWS: "use fewer rows",
    Advice.FEWER_SAMPLES: "",
    Advice.FIX_K: "fix -k at a likely value",
    Advice.MARK_AS_MISSING: "if it stands for a missing cell, name it with --missing",
    Advice.MERGE: "pass --merge",
    Advice.MORE_COMPONENTS: "raise -k",
    Advice.MORE_DRAWS: "pass a larger --draws",
    Advice.OPEN_DRAWS: "leave out --draws to run until converged",
    Advice.PROBABILITIES: "",
    Advice.SPARSE_WEIGHTS: "",
    Advice.WIDER_RANGE: "pass a wider range as -k",
    Advice.CHECK_LAYOUT: "check --delimiter, --decimal and --header",
    Advice.CHOOSE_COLUMNS: "choose the features with --columns",
    Advice.DROP_LAST_ROW: "leave it out with --drop-rows=-1 (or -1,-2 for the last two, and so on)",
    Advice.DROP_ROW: "leave the row out with --drop-rows {row}",
    Advice.KEEP_LAST_ROW: "pass --keep-last-row",
    Advice.MEND_FILE: "mend the file",
    Advice.NAME_DECIMAL: "pass --decimal , or --decimal .",
    Advice.NAME_DELIMITER: "check --delimiter",
    Advice.NAME_HEADER: "pass --header {line} or --header 0",
}
