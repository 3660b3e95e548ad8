# The sample job on a running scheduler: the one in docker-compose.yml.
input: {path: "sample:ridges"}
output: {path: /data/ridges.zarr}
axes:
  latitude:  {to: {start: -90, stop: 90, step: 0.5}}
  longitude: {to: {start: 0, stop: 359.5, step: 0.5}}
cluster:
  address: tls://scheduler:8786
  tls: {ca_file: /keys/cert.pem, cert: /keys/cert.pem, key: /keys/key.pem}
  workers: 2          # to wait for
