# Regrids a generated data set from 1 degree to half a degree. Every key is in docs/job-file.md.
input:
  # 128 daily fields that bend only at whole degrees, so `linear` gives the exact answer.
  # For your own data, `gpubatch init INPUT` writes a job like this.
  path: sample:ridges
output:
  path: ../output/ridges.zarr  # relative to this file
method: linear                 # or nearest, lower, cosine, cubic, conservative
axes:                          # every other dimension is a batch dimension
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, num: 720}}
cluster:
  device: auto                 # every GPU if there are any, otherwise the CPU
