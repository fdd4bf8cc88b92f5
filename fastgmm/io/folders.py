"""Finds the files of a study, and names their samples."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fastgmm.io.file import File, moved
from fastgmm.io.formats.kinds import BY_SUFFIX, Format, format_of, is_one_table

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".gz")


def holds_levels(path: Path) -> bool:
    return path.is_dir() and not is_one_table(path)


def _is_level(path: Path) -> bool:
    """Hidden files, and the locks that Excel leaves, are not."""
    if path.name.startswith((".", "~$")):
        return False
    if path.is_dir():
        return is_one_table(path)
    return path.is_file() and (path.suffix.lower() in _TEXT_SUFFIXES or format_of(path) is not Format.TEXT)


def _files_in(folder: File) -> list[File]:
    files = [moved(folder, path) for path in sorted(folder.path.iterdir()) if _is_level(path)]
    if not files:
        suffixes = ", ".join([*_TEXT_SUFFIXES, *BY_SUFFIX])
        raise ValueError(f"the folder {folder} holds no file that ends in {suffixes}")
    return files


def stem_of(path: Path) -> str:
    if path.suffix[1:].isdigit():  # Some cytometers number the tubes of one run in the suffix.
        return path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def name_files(given: Sequence[File]) -> dict[str, File]:
    """Each file, and each in a folder, by its sample's name: its stem, after its folder's if stems clash."""
    files = [file for each in given for file in (_files_in(each) if holds_levels(each.path) else [each])]
    stems = [stem_of(file.path) for file in files]
    clashes = max(Counter(stems).values()) > 1
    named: dict[str, File] = {}
    for stem, file in zip(stems, files, strict=True):
        name = f"{file.path.absolute().parent.name}-{stem}" if clashes else stem
        if name in named:
            raise ValueError(f"{named[name]} and {file} would both be the sample {name!r}")
        named[name] = file
    return named
