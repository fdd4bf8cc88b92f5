"""Runs the examples in the README and the manual. `python -m tests.test_docs` redraws their pictures."""

import contextlib
import re
import shlex

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from fastgmm.cli.main import main
from tests.support.paths import PAGES, ROOT


def run_examples(page):
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"^fastgmm (.*)", code, re.MULTILINE) if language == "sh" else []:
            assert main(shlex.split(command, comments=True)) == 0
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cells.csv", "more_cells.csv"):
        pd.DataFrame(toy, columns=["CD4", "CD8"]).to_csv(name, index=False)
    run_examples(page)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]


if __name__ == "__main__":
    with contextlib.chdir(ROOT / "docs/images"):
        run_examples(ROOT / "docs/tutorial.md")
