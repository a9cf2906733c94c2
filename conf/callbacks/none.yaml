# Adds no callback. patience=null and trainer.enable_checkpointing=false turn ours off.
