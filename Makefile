# Each target installs what it needs first. Meson does the building.

# A root process must leave no files in the checkout.
PYTHON := .venv/bin/python -B

.PHONY: build run test test-unit test-e2e test-kvm fuzz bench lint format clean
.NOTPARALLEL:

build:
	@scripts/setup build
	@scripts/build

run:
	@scripts/setup build run
	@scripts/build
	@build/berth init
	@build/berth run -- sh -c 'echo "Hello from a Berth sandbox"; uname -r'

test: SAMPLE = --sample
test: test-unit test-e2e

test-unit:
	@scripts/setup build run test python images postgres
	@scripts/setup-cluster
	@scripts/configure build-sanitize -Db_sanitize=address,undefined -Dunit_tests=enabled
	@ninja -C build-sanitize
	@scripts/as-root scripts/test-unit $(UNIT_ARGS)

test-e2e:
	@scripts/setup build run test python images clients
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root scripts/test-e2e '$(or $(RUNTIMES),container qemu)' $(SAMPLE) $(PYTEST_ARGS)

test-kvm:
	@scripts/setup build run test python images clients
	@scripts/build
	@scripts/as-root build/berth init seed code-interpreter-v1
	@scripts/as-root $(PYTHON) -m tests.kvm $(if $(FIRECRACKER),--firecracker '$(FIRECRACKER)') \
		--runtimes '$(RUNTIMES)' $(if $(JOBS),--jobs '$(JOBS)') $(if $(RESUME),--resume) \
		$(KVM_ARGS) -- $(PYTEST_ARGS)

fuzz:
	@scripts/setup build fuzz
	@scripts/fuzz $(or $(SECONDS_EACH),60)

bench:
	@scripts/setup build run bench python images clients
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

clean:
	rm -rf build build-fuzz build-lint build-sanitize .mypy_cache .ruff_cache
