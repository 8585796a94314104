PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test

demo: $(VENV)/has-jit
	$(VENV)/bin/ttml train

test: $(VENV)/has-jit $(VENV)/has-dev
	$(VENV)/bin/python -m pytest -q -n auto --ignore tests/peers

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# `has-NAME` marks that the extra NAME is installed.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
