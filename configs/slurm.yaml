# The sample job on four GPUs from Slurm. The output's folder must be shared with the nodes.
input: {path: "sample:ridges"}
output: {path: ../output/ridges.zarr}
axes:
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, step: 0.5}}
cluster:
  kind: slurm
  device: cuda
  workers: 4          # one queue job and one GPU each
  threads: 4
  memory: 16GiB
  walltime: 00:30:00
  queue: gpu
