# List the recipes
default:
    @just --list

# Report on the example, or on PATH
run *arguments="testdata/perf.data.dir":
    cargo run --release -- {{arguments}}

# Run all tests
test:
    cargo test --workspace

# Check formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings
    cargo clippy --no-default-features -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --lib --no-deps
    cargo fmt --manifest-path crates/fuzz/Cargo.toml --check
    cargo clippy --manifest-path crates/fuzz/Cargo.toml --target-dir target --all-targets -- -D warnings
    ruff check --config crates/fastreport/pyproject.toml benches
    mypy --strict benches/*.py
    cd crates/fastreport/tests/browser && npx tsc -p . && npx tsc -p ../../../output/src/export/html/scripts
    crates/fastreport/tests/browser/node_modules/.bin/biome lint crates/output/src/export/html/scripts crates/fastreport/tests/browser/*.js benches/*.mjs
    cd crates/fastreport && ruff check && ruff format --check && mypy

# Time fastreport beside perf; the parts are perf, scaling, image, trace, intel-pt, waits, exports, annotate and data
bench folder="target/workloads" *parts:
    cargo build --release --workspace --bins --examples
    benches/side_by_side.py {{folder}} {{parts}}

# Simulate 64 cores; it needs root
bench-many-cores folder="target/workloads":
    cargo build --release --workspace --bins --examples
    benches/many_cores.py {{folder}}

# Time the inner loops
bench-loops:
    cargo bench -p fastreport-benches

# Count the instructions and locks that a sample takes, and hold them to their limits; --update moves the baseline
instructions *flags:
    cargo build --release --locked
    cargo build -p fastreport-benches --bin generate
    benches/instructions {{flags}}
    benches/locks

# Fuzz each parser for so many seconds
fuzz seconds="600" *targets:
    crates/fuzz/run {{seconds}} {{targets}}

# Make the release tarball in target/dist
dist:
    .ci/dist

# Do what CI does; it installs packages
ci:
    .ci/run
