# Commit 19e0e35 wrote `finished` from this job, and `unfinished` before a write failed.
input: {path: "sample:ridges", select: {time: {start: 2000-01-01, stop: 2000-01-04}}}
output: {path: out, chunks: {time: 1}}
method: cubic
axes:
  latitude: {to: [-33.3, 0.7, 61.2, 95]}
  longitude: {to: [0.4, 181.6, 359.7]}
cluster: {device: cpu, threads: 1}
