"""`help` is enough: every public name has a docstring that lists its parameters, and examples that run."""

import doctest
import inspect
import pickle
import re

import matplotlib.pyplot as plt
import pytest

import fastgmm
from fastgmm.advice import PYTHON_WORDS, Advice, Message
from fastgmm.cli.wording import SHELL_WORDS
from tests.support.paths import PAGES


def own_members(owner):
    """With those that it inherits from the package's other classes."""
    bases = [base for base in owner.__mro__ if base.__module__.startswith("fastgmm")]
    return {name: member for base in bases for name, member in vars(base).items()}


NAMES = {name: getattr(fastgmm, name) for name in fastgmm.__all__ if name != "datasets"}
NAMES |= {f"plots.{name}": getattr(fastgmm.plots, name) for name in fastgmm.plots.__all__}
NAMES |= {f"sklearn.{name}": getattr(fastgmm.sklearn, name) for name in fastgmm.sklearn.__all__}
NAMES["datasets.toy"] = fastgmm.datasets.toy
MEMBERS = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner in filter(inspect.isclass, NAMES.values())
    for name, member in own_members(owner).items()
    if not name.startswith("_") and hasattr(member, "__get__")
    if not name.endswith("_request")  # scikit-learn adds these.
}
# Users receive these, and never make them.
NOT_CALLED = ("Clustering", "Conditional", "Posterior", "ConvergenceWarning", "DataWarning")


def documented_parameters(docstring):
    section = re.search(r"^Parameters\n-+\n(.*?)(\n\n|\Z)", docstring, re.DOTALL | re.MULTILINE)
    entries = re.findall(r"^(\w[\w, ]*?)(?: :|$)", section[1] if section else "", re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("name", NAMES | MEMBERS)
def test_a_docstring_lists_exactly_the_parameters(name):
    member = (NAMES | MEMBERS)[name]
    assert member.__doc__
    if callable(member) and name not in NOT_CALLED:
        parameters = set(inspect.signature(member).parameters) - {"self"}
        assert documented_parameters(inspect.getdoc(member)) == parameters


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith(("Warning", "Interrupted"))])
def test_the_example_runs(name):
    plt.switch_backend("agg")
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(NAMES[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    plt.close("all")
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_names_it_as_code(name):
    manual = "".join(page.read_text() for page in PAGES if page.name == "api.md")
    assert re.search(rf"`(fastgmm\.)?{re.escape(name)}[`(]", manual)


def test_each_front_end_words_all_advice_in_its_own_terms():
    assert set(PYTHON_WORDS) == set(SHELL_WORDS) == set(Advice)
    assert not [text for text in PYTHON_WORDS.values() if "--" in text]
    assert not [text for text in SHELL_WORDS.values() if re.search(r"n_components|\w=[\w\"]", text)]


def test_only_advice_is_reworded():
    error = ValueError(
        Message("column 'n_components' is odd", Advice.FEWER_COMPONENTS, Advice.DROP_ROW, row=3)
    )
    message = Message.of(pickle.loads(pickle.dumps(error)))
    assert message.startswith("column 'n_components' is odd; lower n_components")
    assert message.worded(SHELL_WORDS) == (
        "column 'n_components' is odd; lower -k, or leave the row out with --drop-rows 3"
    )
