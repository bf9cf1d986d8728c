PYTHON ?= python3
SEED ?= 0
KILLS ?= 1000
REPEATS ?= 3
DATA ?= $(RUBRICDB_TEST_DATA)/llmbar
IFEVAL ?= $(if $(RUBRICDB_TEST_DATA),$(RUBRICDB_TEST_DATA)/ifeval/input_data.jsonl)
BIN := .venv/bin
PEERS := .venv-peers
# Planning small queries, DuckDB spends a fifth of its time in malloc. Other C libraries ignore this.
MALLOC := glibc.malloc.tcache_count=4000:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216

.PHONY: install demo lint test test-slow bench bench-commands bench-dashboard bench-gateway bench-judge bench-lag bench-recipes soak

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[train,trl,agent,bucket,dashboard,kafka,mcp,openenv,tensorboard,wandb,dev]"
	touch $@

demo: install
	$(BIN)/python examples/sparse/demo.py $(SEED)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/pyright

# Three workers on two cores, since the tests of brokers and buckets mostly wait.
test: install
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= GLIBC_TUNABLES=$(MALLOC) \
		$(BIN)/pytest -m "not slow" -n 3 --dist worksteal

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "slow and one_core" -n 2 --dist worksteal
	$(BIN)/pytest -m "slow and not one_core"

$(PEERS)/.installed: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet -c constraints.txt -r benchmarks/peers.txt
	touch $@

bench: install $(PEERS)/.installed
	$(BIN)/python benchmarks/compare.py --peers $(PEERS)/bin/python --repeats $(REPEATS) $(ONLY)

bench-commands: install
	$(BIN)/python benchmarks/commands.py

bench-dashboard: install
	$(BIN)/python benchmarks/dashboard.py

bench-gateway: install
	$(BIN)/python benchmarks/gateway.py

bench-judge: install
	$(BIN)/python benchmarks/judge.py --url "$(URL)" --model "$(MODEL)" --data "$(DATA)" $(FLAGS)

bench-lag: install
	$(BIN)/python benchmarks/lag.py

bench-recipes: install
	$(BIN)/python benchmarks/recipes.py $(if $(ONLY),--only $(ONLY)) $(if $(IFEVAL),--ifeval "$(IFEVAL)")

soak: install
	$(BIN)/python benchmarks/soak.py --kills $(KILLS) --seed $(SEED) $(if $(LEDGER),--ledger "$(LEDGER)")
