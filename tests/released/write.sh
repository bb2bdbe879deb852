#!/usr/bin/env bash
# write.sh BIN FOLDER: has the release whose programs are in BIN write its files, and its results from them, beside
# the model.pbtxt, recipe.json and data.safetensors in FOLDER.
set -euo pipefail
export PATH=$(realpath "$1"):$PATH
cd "$2"
data=(--data data.safetensors)
training=(--loss cross-entropy --optimizer adamw --lr 0.01 --batch 4 --cluster cpu:2)

allot-opt model.pbtxt >model.ir
allot cluster 2x2xa100-40gb:nvlink:ib200 -o cluster.json
allot compile model.pbtxt "${training[@]}" --pin features=data-parallel --pin hidden=model-parallel -o model.allot
allot train model.pbtxt "${training[@]}" "${data[@]}" --steps 2 --checkpoint step2.checkpoint

allot train model.pbtxt "${training[@]}" "${data[@]}" --steps 5 -o adamw.safetensors
allot train model.pbtxt --recipe recipe.json --batch 4 --cluster cpu:2 "${data[@]}" --steps 5 -o recipe.safetensors
allot run model.allot "${data[@]}" -o outputs.safetensors
