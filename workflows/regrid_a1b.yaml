# 240 years of air temperature over North America, from a 1.25 x 1.875 degree grid to 0.5 degrees.
# regrid_a1b.py makes the input, runs this job and checks the result.
input:
  path: ../output/a1b.zarr
output:
  path: ../output/a1b_regridded.zarr
axes:
  latitude:  {to: {start: 15, stop: 60, step: 0.5}}
  longitude: {to: {start: 225, stop: 315, step: 0.5}}
