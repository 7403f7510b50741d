# Stands in for the user's own default config, which may ask for DeepSpeed, several GPUs or mixed precision.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
