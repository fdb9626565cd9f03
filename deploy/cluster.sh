#!/usr/bin/env bash
# Runs the five services on this machine until Ctrl-C. Further arguments, such as --project, go to each.
set -euo pipefail
weir=${1:?usage: cluster.sh WEIR [ARGUMENT]...}
shift
export WEIR_CLUSTER__PLANNER=127.0.0.1:50052 WEIR_CLUSTER__WORKERS=127.0.0.1:50053
export WEIR_CLUSTER__STORAGE=127.0.0.1:50054 WEIR_CLUSTER__ML=127.0.0.1:50055
WEIR_CLUSTER__SECRET=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export WEIR_CLUSTER__SECRET

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
number=2
for role in planner connector-worker storage ml; do
    "$weir" serve --role $role --flight 127.0.0.1:5005$number --http 127.0.0.1:808$number "$@" &
    number=$((number + 1))
done
"$weir" serve --role gateway "$@" &
wait -n
