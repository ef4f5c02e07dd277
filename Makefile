PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Paddle 3's GPU wheels are only in its own indexes, one for each CUDA version.
PADDLE_INDEX ?= https://www.paddlepaddle.org.cn/packages/stable/cu126/
PADDLE_GPU ?= paddlepaddle-gpu==3.3.1
TORCH_GPU ?= torch==2.13.0

.PHONY: reports test quick lab lint bench install install-gpu old-paddle clean help

reports: old-paddle ## Run every config into reports/index.html
	$(BIN)/opdiff report

test: old-paddle ## Run the tests, notebooks included
	$(BIN)/pytest -n 2 --dist worksteal

quick: $(READY) ## Run the tests that need no framework, in seconds
	$(BIN)/pytest -m quick

# This environment's own kernel comes first, even if you have installed another one named python3.
lab: old-paddle ## Open the notebooks in JupyterLab; LAB_OPTIONS go to it
	PATH="$(CURDIR)/$(BIN):$$PATH" JUPYTER_PATH="$(CURDIR)/.venv/share/jupyter$${JUPYTER_PATH:+:$$JUPYTER_PATH}" \
		$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_OPTIONS)

lint: $(READY) ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: old-paddle ## Measure speed; CALLS=FILE gives it a list of calls
	$(BIN)/python benchmarks/speed.py $(CALLS)

install: $(READY) ## Make .venv, with Paddle for the CPU

install-gpu: $(READY) ## Add the sides paddle@cuda:gpu and torch@cuda:cuda; PADDLE_INDEX=URL for another CUDA
	$(BIN)/opdiff env add paddle@cuda --package '$(PADDLE_GPU)' $(if $(PADDLE_INDEX),--extra-index-url '$(PADDLE_INDEX)')
	$(BIN)/opdiff env add torch@cuda --package '$(TORCH_GPU)' $(if $(TORCH_INDEX),--extra-index-url '$(TORCH_INDEX)')
	$(BIN)/opdiff doctor paddle@cuda:gpu torch@cuda:cuda

# Several investigations compare the current release with this one.
old-paddle: $(READY)
	$(BIN)/opdiff env add paddle@3.0.0

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 10) <= sys.version_info[:2] <= (3, 13) or sys.exit("The frameworks need Python 3.10 to 3.13; run: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

clean: ## Delete .venv and the generated reports
	rm -rf .venv reports/*

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
