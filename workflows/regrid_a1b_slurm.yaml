# The A1B regrid on Slurm's GPUs. Make the input with regrid_a1b.py, then, on a login node:
#   gpubatch submit workflows/regrid_a1b_slurm.yaml --dry-run
#   gpubatch submit workflows/regrid_a1b_slurm.yaml --set cluster.account=YOURS
input: {path: ../output/a1b.zarr}
output: {path: ../output/a1b_slurm.zarr}
axes:
  latitude:  {to: {start: 15, stop: 60, step: 0.1}}
  longitude: {to: {start: 225, stop: 315, step: 0.1}}
cluster:
  kind: slurm
  device: cuda
  workers: 2
  walltime: 00:20:00
  queue: gpu
  # interface: ib0                    # the network between the nodes, if not the default one
  # setup: [module load cuda]
  # directives: [--constraint=a100]
  driver: {walltime: 04:00:00}        # it must outlast the workers' wait in the queue
