# The variants' jobs claim no cores and all start at once, so the engine measures them in batches.
force-use-threads: true
scheduler: kernelsweep
max-jobs-per-timespan: 1000000/0s

# Results are written atomically and named by a hash of all that they depend on, and the directory has
# a lock that ends with its process. So a killed run needs no --unlock, and no metadata to resume.
nolock: true
ignore-incomplete: true
drop-metadata: true
rerun-triggers: mtime

# Every default except `source-cache`, which moves that cache from $HOME, possibly read-only, to $TMPDIR.
shared-fs-usage:
  - input-output
  - persistence
  - software-deployment
  - software-deployment-cache
  - sources
  - storage-local-copies
