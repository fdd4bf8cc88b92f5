"""The digest that names cached kernels covers all that they are compiled from."""

import ast
from pathlib import Path

import fastgmm

PACKAGE = Path(fastgmm.__file__).parent


def is_digested(module):
    parts = module.split(".")
    return parts[1] == "core" or "kernels" in parts


def imports_of(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("fastgmm.")]


def test_kernels_import_only_what_is_digested():
    sources = [*PACKAGE.glob("core/*.py"), *PACKAGE.glob("**/kernels/**/*.py")]
    assert len(sources) > 40
    assert not {node.module for path in sources for node in imports_of(path) if not is_digested(node.module)}


def test_no_kernel_is_defined_elsewhere():
    others = [path for path in PACKAGE.rglob("*.py") if "kernels" not in path.relative_to(PACKAGE).parts]
    names = {alias.name for path in others for node in imports_of(path) for alias in node.names}
    assert not names & {"kernel", "parallel_kernel", "helper", "inlined", "pasted"}
