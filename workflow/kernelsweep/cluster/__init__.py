"""Studies on GPUs that Slurm hands out: the login node deals shards, and each job measures one."""
