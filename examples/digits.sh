#!/usr/bin/env bash
# Trains digits.pbtxt on two CPU devices. usage: digits.sh ALLOT FOLDER [TRAIN-FLAG...]
set -euo pipefail
examples=$(realpath --relative-base=. "$(dirname "$0")")
allot=$1
mkdir -p "$2"
folder=$(realpath --relative-base=. "$2")

# The pin keeps both devices at work on any machine. The rest is placed by the search.
"$allot" compile "$examples/digits.pbtxt" -o "$folder/digits.allot" --cluster cpu:2 --batch 64 \
  --pin features=data-parallel --loss cross-entropy --lr 0.02 --momentum 0.9 --weight-decay 1e-3
"$allot" explain "$folder/digits.allot"
echo
"$allot" train "$folder/digits.allot" --data "$examples/digits-train.safetensors" --epochs 20 \
  --validate "$examples/digits-held-out.safetensors" -o "$folder/digits-weights.safetensors" "${@:3}"
