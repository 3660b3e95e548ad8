# The sample job on every visible GPU of this machine.
input: {path: "sample:ridges"}
output: {path: ../output/ridges.zarr}
axes:
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, step: 0.5}}
cluster:
  device: cuda                      # refused, not run on the CPU, if there is no GPU
  options: {local_directory: /tmp}  # passed to dask-cuda
