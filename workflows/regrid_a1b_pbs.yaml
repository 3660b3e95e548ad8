# The A1B regrid on CPU workers from PBS. Make the input with regrid_a1b.py, then, on a login node:
#   gpubatch run workflows/regrid_a1b_pbs.yaml --set cluster.account=YOURS
input: {path: ../output/a1b.zarr}
output: {path: ../output/a1b_pbs.zarr}
axes:
  latitude:  {to: {start: 15, stop: 60, step: 0.1}}
  longitude: {to: {start: 225, stop: 315, step: 0.1}}
cluster:
  kind: pbs
  workers: 2
  threads: 8
  memory: 8GiB
  walltime: 00:20:00
  # options: {resource_spec: "nodes=1:ppn=8"}   # where the site does not take `select=`
