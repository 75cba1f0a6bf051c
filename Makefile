# Each target installs what it needs first. Meson does the building.

# A root process must leave no files in the checkout.
PYTHON := .venv/bin/python -B

PREFIX ?= /usr/local

.PHONY: build console run install uninstall deb test test-unit test-e2e test-kvm test-packages
.PHONY: test-cluster test-cluster-short soak fuzz bench lint format clean
.PHONY: test-sanitized
.NOTPARALLEL:

build:
	@scripts/setup build
	@scripts/build

console:
	@scripts/console

run:
	@scripts/setup build run
	@scripts/console || echo '==> Going on without the web console' >&2
	@scripts/build
	@build/berth init
	@build/berth run -- sh -c 'echo "Hello from a Berth sandbox"; uname -r'

install: console
	@scripts/setup build $(if $(DESTDIR),,run)
	@scripts/build berth.1
	@$(if $(DESTDIR),,scripts/as-root) scripts/install '$(PREFIX)' '$(DESTDIR)'

uninstall:
	@$(if $(DESTDIR),,scripts/as-root) scripts/uninstall '$(PREFIX)' '$(DESTDIR)'

deb: console
	@scripts/setup build deb
	@scripts/build berth.1
	@scripts/deb

test: E2E = scripts/test-sample
test: test-unit test-cluster-short test-e2e

test-unit:
	@scripts/setup build run test python images postgres
	@scripts/setup-cluster
	@scripts/configure build-sanitize -Doptimization=0 -Db_sanitize=address,undefined -Dunit_tests=enabled
	@ninja -C build-sanitize
	@scripts/as-root scripts/test-unit $(UNIT_ARGS)

test-e2e: console
	@scripts/setup build run test python images clients
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root $(or $(E2E),scripts/test-e2e '$(or $(RUNTIMES),container qemu)') $(PYTEST_ARGS)

test-sanitized: console
	@scripts/setup build run test python images clients
	@scripts/build
	@scripts/build-sanitized '$(SANITIZER)'
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root env BERTH_BINARY=build-$(SANITIZER)/tests/sanitized/berth \
		BERTH_TEST_SLOWDOWN=$(or $(BERTH_TEST_SLOWDOWN),3) \
		scripts/test-e2e '$(or $(RUNTIMES),container qemu)' --sanitizer $(SANITIZER) $(PYTEST_ARGS)

test-cluster: console
	@scripts/setup build run test python images clients postgres
	@scripts/setup-cluster
	@scripts/setup-kubernetes
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root scripts/test-e2e '$(or $(RUNTIMES),container qemu)' tests/cluster $(PYTEST_ARGS)
	@scripts/as-root scripts/test-e2e '$(or $(RUNTIMES),container qemu)' --cluster --sample $(PYTEST_ARGS)

test-cluster-short:
	@scripts/setup build run test python images postgres
	@scripts/setup-cluster
	@scripts/build
	@scripts/as-root build/berth init seed
	@scripts/as-root scripts/test-e2e container tests/cluster -m short

test-kvm: console
	@scripts/setup build run test python images clients
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root $(PYTHON) -m tests.kvm $(if $(FIRECRACKER),--firecracker '$(FIRECRACKER)') \
		--runtimes '$(RUNTIMES)' $(if $(JOBS),--jobs '$(JOBS)') $(if $(RESUME),--resume) \
		$(KVM_ARGS) -- $(PYTEST_ARGS)

test-packages:
	@scripts/setup build run test python
	@scripts/build
	@scripts/as-root build/berth init --skip-firecracker
	@scripts/as-root $(PYTHON) -m pytest --confcutdir tests/packages tests/packages $(PYTEST_ARGS)

soak:
	@scripts/setup build run test python
	@scripts/build
	@scripts/as-root build/berth init seed
	@scripts/as-root $(PYTHON) -m pytest -v tests/soak $(PYTEST_ARGS)

fuzz:
	@scripts/setup build fuzz
	@scripts/fuzz $(or $(SECONDS_EACH),60) $(TARGETS)

bench:
	@scripts/setup build run bench python images clients postgres
	@scripts/setup-cluster
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root $(PYTHON) -m bench $(BENCH_ARGS)

lint:
	@scripts/setup build test lint python clients
	@scripts/lint

format:
	@scripts/setup lint python
	@find src tests -name '*.[ch]' -exec clang-format -i {} +
	@.venv/bin/ruff check --quiet --fix-only
	@.venv/bin/ruff format --quiet
	@scripts/console format

clean:
	rm -rf build build-fuzz build-lint build-sanitize .mypy_cache .ruff_cache console/dist
	rm -rf build-address build-thread
