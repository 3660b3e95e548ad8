# The sample job on four GPUs from LSF. The output's folder must be shared with the nodes.
input: {path: "sample:ridges"}
output: {path: ../output/ridges.zarr}
axes:
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, step: 0.5}}
cluster:
  kind: lsf
  device: cuda
  workers: 4
  walltime: 00:30:00
