#!/bin/bash
# Deals Adult's training file to five sites, trains, and scores the model on its test file.
#
#   adult.sh TRAIN TEST [FLAG...]
#
# Both files are CSV, perhaps gzipped, with the names of adult.yaml in their first row. Each
# site gets the flags. The program is P2PNODE_BIN, or else the p2pnode on PATH.
set -euo pipefail
program=${P2PNODE_BIN:-p2pnode} study=$(dirname "$0")/adult.yaml train=$1 test=$2
shift 2
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -r "$work"' EXIT

mkfifo "$work/line"
"$program" --dir "$work/hub" --log-level error >"$work/line" &
exec {hub}<"$work/line"
read -r line <&"$hub"
sites=()
for site in 0 1 2 3 4; do
  gzip -dcf "$train" | awk "NR == 1 || NR % 5 == $site" >"$work/$site.csv"
  "$program" --dir "$work/$site" --bootstrap "${line##* }" --study "$study" --data "$work/$site.csv" \
    --label income --log-level error -o "$work/$site.safetensors" "$@" >"$work/$site.txt" &
  sites+=($!)
done
for site in "${sites[@]}"; do wait "$site"; done
cat "$work/0.txt"
"$program" predict --json "$work/0.safetensors" "$test"
