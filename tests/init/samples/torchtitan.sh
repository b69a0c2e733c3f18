#!/usr/bin/bash
set -ex
NGPU=${NGPU:-"8"}
CONFIG_FILE=${CONFIG_FILE:-"./configs/debug.toml"}
if [ -n "$DRY_RUN" ]; then
	python -m titan.check "$CONFIG_FILE"
else
	PYTORCH_ALLOC_CONF="expandable_segments:True" \
	torchrun --nproc_per_node=${NGPU} --rdzv_backend c10d --rdzv_endpoint="localhost:0" \
	--role rank --tee 3 -m titan.train --job.config_file ${CONFIG_FILE} "$@"
fi
