VENV ?= .venv
PEER := .venv-peer
BIN := $(VENV)/bin
# uv finds or downloads the interpreter named in .python-version. Without uv on the PATH,
# a private copy is installed with the system's python3, whatever its version.
LOCAL_UV := .venv-uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))

.PHONY: install demo test lint benchmark requirements

install: $(VENV)/.installed

# Outside the checkout, pyenv's python3 does not require the version in .python-version.
$(LOCAL_UV):
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

$(VENV)/.installed: requirements.txt pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear $(VENV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode -r requirements.txt --editable .
	touch $@

demo: install
	$(BIN)/semisup demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

$(PEER)/.installed: experiments/speed/peer-requirements.txt | $(UV)
	$(UV) venv --quiet --clear $(PEER)
	$(UV) pip install --quiet --python $(PEER) -r $<
	$(UV) pip install --quiet --python $(PEER) --no-deps semilearn==0.3.2 torchaudio
	touch $@

benchmark: install $(PEER)/.installed
	$(BIN)/python -m experiments.speed --peer $(PEER)/bin/python $(ARGS)

# Locks the latest release of every dependency, for every supported platform.
requirements: | $(UV)
	$(UV) pip compile pyproject.toml --extra dev --universal --upgrade \
		--no-header --no-annotate --quiet --output-file requirements.txt
