PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

SYNC = .venv/bin/uv sync --quiet --inexact $(if $(CI),--locked,--frozen)
# A throwaway PostgreSQL, where Debian's is installed.
POSTGRES = $(if $(and $(shell command -v pg_virtualenv),$(wildcard /usr/lib/postgresql/*/bin/initdb)),pg_virtualenv -t -o fsync=off)

.PHONY: demo test lint docs install

demo: .venv/bin/uv
	$(SYNC) --no-dev --compile-bytecode
	.venv/bin/goldset demo $(ARGS)

test: install
	$(POSTGRES) .venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: install
	.venv/bin/cog -I . -r docs/commands.md docs/python.md

install: .venv/bin/uv
	$(SYNC) --all-extras

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv
