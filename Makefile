BIN := .venv/bin
EXTRAS := dev,app,cluster,diffusers,weather
PYTHON ?= $(shell cat .python-version)

MAMBA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: setup constraints media background generators demo test mypy pytest docs readme lab bench export notebooks dist

# Compiling every library takes minutes, so Python is left to compile, and keep, the few modules that we import.
unexport PYTHONDONTWRITEBYTECODE

# uv finds or downloads the Python of .python-version. Any python3 can install uv; it is started outside the
# checkout, where pyenv would insist on that version.
UV := .uv/bin/uv
$(UV):
	@(cd / && python3 -m venv "$(CURDIR)/.uv") && .uv/bin/pip install --quiet --constraint constraints.txt uv \
		|| { echo "Cannot install uv. Install python3 with its venv module, check the network, and run make again."; exit 1; }

.venv/.created: .python-version | $(UV)
	@$(UV) venv --quiet --clear --seed --python "$(PYTHON)" .venv \
		|| { echo "Cannot find or download Python $(PYTHON). Install it, or run: make PYTHON=/path/to/python3.14"; exit 1; }
	touch $@

INSTALL := $(UV) pip install --python .venv --constraints constraints.txt
.venv/.demo: .venv/.created settings.ini setup.py constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/.installed: .venv/.created settings.ini setup.py constraints.txt
	$(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@

setup: .venv/.installed

# Moves every library to its latest release. Run `make test` before you commit the result.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python "$(PYTHON)" --python-version 3.14 --no-annotate \
		--custom-compile-command "make constraints" --extra $(EXTRAS) setup.py --output-file constraints.txt

demo: .venv/.demo
	$(BIN)/fred demo

# `make test ARGS=--slow` adds the long runs.
test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

# With an empty cache mypy takes minutes on one core, so it runs beside the tests.
mypy: setup
	$(BIN)/mypy

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 $(ARGS)

export: setup
	$(BIN)/nbdev-export

# Runs every notebook again and stores its outputs. Those of the paper's pages show synthetic stand-ins only.
STAND_INS := $(wildcard nbs/paper/*.ipynb)
EXECUTE := TQDM_DISABLE=1 $(BIN)/jupyter execute --inplace
notebooks: export
	$(EXECUTE) $(filter-out $(STAND_INS),$(shell find nbs -name '*.ipynb' -not -path '*/.*'))
	FRED_DATA= $(EXECUTE) $(STAND_INS)
	$(BIN)/nbdev-clean

readme: setup
	$(BIN)/python .ci/docs.py readme

# Builds a benchmark by retraining on the reference paintings. It can be interrupted and run again.
PAINTINGS = $(or $(FRED_DATA),$(error Set FRED_DATA to the folder of reference data))/paintings
lab: setup
	$(BIN)/fred lab make "$(PAINTINGS)/images" --catalogue "$(PAINTINGS)/paintings.csv" \
		--artists "$(PAINTINGS)/artists.csv" --relations "$(PAINTINGS)/artist_relations.csv" \
		--style Cubism --style "Naïve Art (Primitivism)" --style Rococo -o runs/paintings $(ARGS)

# Openly licensed work in other media, from npm and Debian. It needs npm, apt-get and dpkg.
GENERATORS = $(PAINTINGS)/../generators
OUTPUTS = "$(GENERATORS)/prompted.csv" "$(GENERATORS)/outsiders.csv"
MEDIA ?= runs/media
media: setup $(MEDIA)/images/media.csv
$(MEDIA)/images/media.csv:
	mkdir -p $(MEDIA)/packages/iconify
	cd $(MEDIA) && tar xzf "$$(npm pack --silent @iconify/json@2.2.562)" -C packages/iconify
	cd $(MEDIA) && xargs apt-get download < "$(CURDIR)/results/verdicts/media_packages.txt"
	cd $(MEDIA) && for file in *.deb; do dpkg -x "$$file" "packages/$${file%%_*}" || exit; done
	$(BIN)/fred recipe media $(MEDIA)/packages $(MEDIA)/images "$(PAINTINGS)/images" $(OUTPUTS) --catalogue "$(PAINTINGS)/paintings.csv"

# Fits the background that ships with the package, and with it every weight, on the development split.
background: media
	$(BIN)/fred background "$(PAINTINGS)/images" $(OUTPUTS) "$(GENERATORS)/sdxl.csv" --split dev \
		--catalogue "$(PAINTINGS)/paintings.csv" --artists "$(PAINTINGS)/artists.csv" --media $(MEDIA)/images/media.csv \
		--photographs "$(GENERATORS)/fine_tuned.csv" --photograph-set dreambooth -o runs/background.npz \
		--credit "Summary numbers of WikiArt paintings (non-commercial research), of Stable Diffusion outputs by camenduru (CC BY 4.0), SupaGruen and Andy Gock (MIT) and Mattthew (CC BY-SA 4.0), of DreamBooth's photographs (Ruiz et al., CC BY 4.0), and of openly licensed icons, fonts and clip art from Iconify and Debian."
	cp runs/background.npz fred_nb/background.npz

# The tables of results/ that show the default recipe on real generators and against retraining. Each is made if it
# is missing, so delete those that you want made again.
INDEX ?= runs/index
CATALOGUE = --catalogue "$(PAINTINGS)/paintings.csv"
TABLES = $(CATALOGUE) --artists "$(PAINTINGS)/artists.csv" --relations "$(PAINTINGS)/artist_relations.csv"
generators: setup $(addprefix results/,$(addsuffix .csv, \
	$(addprefix generators/,artists sdxl sources sources_float32 sources_held_out customised shares totals) \
	$(addprefix verdicts/,imitations audit media folders dreambooth memorised outsiders) default/semantic default/pixel))
	cp results/verdicts/copies.csv results/verdicts/audit.csv fred_nb/error_rates/

$(INDEX):
	$(BIN)/fred index "$(PAINTINGS)/images" $(TABLES) -o $@
results/generators/artists.csv: | $(INDEX)
	$(BIN)/fred evaluate "$(GENERATORS)/prompted.csv" $(INDEX) --split test --recipe default --recipe paper --ablate -o $@
results/generators/sdxl.csv: | $(INDEX)
	$(BIN)/fred evaluate "$(GENERATORS)/sdxl.csv" $(INDEX) --split test -o $@
results/generators/sources.csv:
	$(BIN)/fred evaluate "$(GENERATORS)/fine_tuned.csv" --recipe default --recipe paper --ablate -o $@
results/generators/sources_float32.csv:
	$(BIN)/fred evaluate "$(GENERATORS)/fine_tuned.csv" --precision float32 -o $@
results/generators/sources_held_out.csv:
	$(BIN)/fred evaluate "$(GENERATORS)/fine_tuned.csv" --split test -o $@
results/generators/customised.csv:
	$(BIN)/fred evaluate "$(GENERATORS)/customised.csv" -o $@
results/generators/shares.csv: | $(INDEX)
	$(BIN)/fred recipe shares "$(PAINTINGS)/images" $(OUTPUTS) $(TABLES) --index $(INDEX) --split test \
		--unrelated "$(GENERATORS)/customised/custom-diffusion/source" -o $@
results/generators/totals.csv: | $(INDEX)
	$(BIN)/fred recipe totals $(INDEX) $(OUTPUTS) "$(GENERATORS)/sdxl.csv" --split test -o $@
results/verdicts/imitations.csv:
	$(BIN)/fred recipe imitations "$(PAINTINGS)/images" $(OUTPUTS) $(CATALOGUE) -o $@
results/verdicts/audit.csv:
	$(BIN)/fred recipe audits "$(PAINTINGS)/images" $(OUTPUTS) $(CATALOGUE) \
		--subjects "$(GENERATORS)/fine_tuned.csv" --subjects "$(GENERATORS)/customised.csv" -o $@
results/verdicts/media.csv: | $(MEDIA)/images/media.csv
	$(BIN)/fred recipe media $(MEDIA)/packages $(MEDIA)/images "$(PAINTINGS)/images" $(OUTPUTS) $(CATALOGUE) -o $@
results/verdicts/folders.csv:
	$(BIN)/fred recipe folders "$(GENERATORS)/fine_tuned.csv" --set styledrop --mixed dreambooth -o $@
results/verdicts/dreambooth.csv:
	$(BIN)/fred recipe sources "$(GENERATORS)/fine_tuned.csv" --set dreambooth --strangers "$(GENERATORS)/outsiders.csv" --split test -o $@
results/verdicts/memorised.csv:
	$(BIN)/fred recipe sources "$(GENERATORS)/fine_tuned.csv" --set memorised --among "$(PAINTINGS)/images" -o $@
results/verdicts/outsiders.csv:
	$(BIN)/fred recipe check "$(PAINTINGS)/images" $(CATALOGUE) --outputs "$(GENERATORS)/prompted.csv" --split test --copies 0 -o $@
results/default/%.csv:
	$(BIN)/fred recipe ablate "$(FRED_DATA)/lds/$*.npz" "$(PAINTINGS)/images" $(TABLES) -o $@

bench: setup
	$(BIN)/fred bench $(ARGS)

# Quarto is the one on the PATH, else conda-forge's, else the one that its makers' PyPI package downloads.
ifneq ($(shell command -v quarto),)
QUARTO := quarto
else ifneq ($(MAMBA),)
QUARTO_HOME := .venv/quarto
QUARTO := $(MAMBA) run --prefix "$(CURDIR)/$(QUARTO_HOME)" quarto
$(QUARTO_HOME): | setup
	$(MAMBA) create --yes --quiet --prefix "$(CURDIR)/$@" --override-channels --channel conda-forge "quarto>=1.9"
else
QUARTO_HOME := $(BIN)/quarto
QUARTO := $(QUARTO_HOME)
$(QUARTO_HOME): | setup
	$(INSTALL) "quarto-cli>=1.9"
endif

# To read the site, search included: python3 -m http.server --bind 127.0.0.1 --directory _docs
docs: setup $(QUARTO_HOME)
	$(BIN)/python .ci/docs.py stage
	$(QUARTO) render _proc
	rm -rf _docs && mv _proc/_docs _docs
	$(BIN)/python .ci/docs.py links

# The wheel is built from the sdist, which shows that the sdist is complete.
dist: setup
	$(BIN)/python -m build
