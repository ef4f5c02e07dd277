PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reports test lab lint bench install install-gpu old-paddle clean

reports: old-paddle ## Run every config into reports/index.html
	$(BIN)/opdiff report

test: old-paddle ## Run the tests, notebooks included
	$(BIN)/pytest -n 2 --dist loadfile

lab: old-paddle ## Open the notebooks in JupyterLab
	$(BIN)/jupyter lab notebooks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

# Several investigations compare the current release with this one.
old-paddle: $(READY)
	$(BIN)/opdiff env add paddle@3.0.0

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

clean:
	rm -rf .venv reports/*
