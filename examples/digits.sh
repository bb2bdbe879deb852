#!/usr/bin/env bash
# Trains digits.pbtxt, by default on the GPUs, or else on two CPU devices.
# usage: digits.sh ALLOT FOLDER [--cluster SPEC] [TRAIN-FLAG...]
set -euo pipefail
examples=$(realpath --relative-base=. "$(dirname "$0")")
allot=$1
mkdir -p "$2"
folder=$(realpath --relative-base=. "$2")
shift 2
cluster= flags=()
while [ $# -gt 0 ]; do
  case $1 in
  --cluster) cluster=${2:-} && shift $(($# > 1)) ;;
  --cluster=*) cluster=${1#*=} ;;
  *) flags+=("$1") ;;
  esac
  shift
done
if [ -z "$cluster" ]; then
  machine=$("$allot" cluster --json)
  [[ $machine == *'"backend": "cuda"'* ]] && cluster=cuda || cluster=cpu:2
fi

# The pin keeps all the devices at work on any machine. The rest is placed by the search.
"$allot" compile "$examples/digits.pbtxt" -o "$folder/digits.allot" --cluster "$cluster" --batch 64 \
  --pin features=data-parallel --loss cross-entropy --lr 0.02 --momentum 0.9 --weight-decay 1e-3
"$allot" explain "$folder/digits.allot"
echo
"$allot" train "$folder/digits.allot" --data "$examples/digits-train.safetensors" --epochs 20 \
  --validate "$examples/digits-held-out.safetensors" -o "$folder/digits-weights.safetensors" "${flags[@]}"
