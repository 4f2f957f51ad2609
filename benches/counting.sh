# Sourced by the scripts that count under valgrind, after the builds that `just instructions` makes.
# It makes $work/perf.data, which has $samples samples and is removed at the end.
set -euo pipefail
here=$(dirname "$0")
built=${CARGO_TARGET_DIR:-$here/../target}
fastreport=${FASTREPORT:-$built/release/fastreport}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$built/debug/generate" busy "$work"
samples=$("$fastreport" --stats "$work/perf.data" | awk '$1 == "SAMPLE" { print $3; exit }')
