# Builds and test tools live outside the checkout, so that every clone shares them.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
export CARGO_TARGET_DIR ?= $(CACHE)/target
export PATH := $(CACHE)/venv/bin:$(CACHE)/minio/bin:$(PATH):$(CACHE)/kubernetes/bin
export PYTHONPATH := $(CURDIR)/tests

.PHONY: run build dist cluster test test-warehouses run-tests lint bench tools warehouse-tools

# Starts the demo. The debug build is ready in a quarter of the time.
run:
	cargo run --locked -- demo $(ARGS)

build:
	cargo build --locked --release
	@echo "built $(CARGO_TARGET_DIR)/release/weir"

# An archive of the binary, its licence and the manual, for this machine's kind.
DIST = weir-$(shell cargo pkgid -p weir-cli | sed 's/.*@//')-$(shell rustc --print host-tuple)
dist: build
	mkdir -p dist
	tar -czf dist/$(DIST).tar.gz --owner 0 --group 0 --transform 's,^,$(DIST)/,' \
		LICENSE README.md CHANGELOG.md docs -C $(CARGO_TARGET_DIR)/release weir
	@echo "made dist/$(DIST).tar.gz"

# The five services, each in its own process.
cluster:
	cargo build --locked
	deploy/cluster.sh $(CARGO_TARGET_DIR)/debug/weir $(ARGS)

tools:
	tests/install.sh $(CACHE)

test: tools
	cargo test --locked --workspace --all-features --no-run
	python -m harness.servers $(MAKE) --no-print-directory run-tests

# Needs the servers that `make test` starts.
run-tests:
	@test -n "$$WEIR_TEST_S3" || { echo "NOT RUN: the S3 tests, because minio is missing"; test -z "$$CI"; }
	@command -v kube-apiserver >/dev/null || { echo "NOT RUN: the Kubernetes tests, because kube-apiserver is missing"; test -z "$$CI"; }
	cargo test --locked --workspace --all-features -- $(if $(WEIR_TEST_S3),,--skip s3)
	WEIR_BINARY=$(CARGO_TARGET_DIR)/debug/weir pytest -q $(if $(WEIR_TEST_S3),,-k 'not s3') \
		$$(command -v kube-apiserver >/dev/null || echo --ignore tests/clients/test_kubernetes.py)

# Hive's metastore and the BigQuery emulator would listen or call beyond this machine, so they get a network of their own.
APART = WEIR_TEST_TOOLS=$(CACHE)/warehouses unshare --net --map-root-user sh -c 'python -m harness.loopback && "$$@"' apart

warehouse-tools: tools
	python3 -m venv $(CACHE)/warehouses
	$(CACHE)/warehouses/bin/pip install -q -r tests/warehouses/requirements.txt

test-warehouses: warehouse-tools
	cargo build --locked --manifest-path tests/warehouses/tds-mock/Cargo.toml
	cargo test --locked --workspace --all-features --no-run
	WEIR_BINARY=$(CARGO_TARGET_DIR)/debug/weir $(APART) pytest -q tests/warehouses

lint: tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-features --all-targets -- -D warnings
	ruff format --check
	ruff check
	mypy
	npx prettier --log-level warn --check '**/*.js'
	npx eslint
	npx tsc

bench: $(if $(ARGS),tools,warehouse-tools)
	cargo build --locked --release --features odbc
	WEIR_BINARY=$(CARGO_TARGET_DIR)/release/weir python -m bench $(ARGS)
	$(if $(ARGS),,WEIR_BINARY=$(CARGO_TARGET_DIR)/release/weir $(APART) python -m bench.hive)
