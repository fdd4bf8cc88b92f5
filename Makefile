PYTHON ?= python3

# pip leaves modules to be compiled at their first import. Without bytecode, every new process would do that.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow bench

demo: .venv-cli/ready
	.venv-cli/bin/fastgmm demo

# Under "worksteal" the workers start far apart in the suite, so they seldom compile the same kernel at once.
test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv-test/ready
	.venv-test/bin/pytest -q -n 2 --dist worksteal -m slow

bench: .venv-test/ready
	.venv-test/bin/pytest -q benchmarks/quick.py

# One virtual environment per extra.
.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
