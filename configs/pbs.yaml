# The sample job on four GPUs from PBS. The output's folder must be shared with the nodes.
input: {path: "sample:ridges"}
output: {path: ../output/ridges.zarr}
axes:
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, step: 0.5}}
cluster:
  kind: pbs
  device: cuda
  workers: 4
  walltime: 00:30:00
  queue: gpu
