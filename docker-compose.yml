# A cluster in containers, and a job on it. See docs/clusters.md.
#
#   docker compose up -d                    a scheduler and two CPU workers
#   docker compose --profile gpu up -d      and a worker for each GPU
#   docker compose run --rm job             configs/existing.yaml, writing to the volume `data`
#   docker compose --profile gpu down

x-service: &service
  build: .
  image: gpubatch:cpu
  pull_policy: build
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data", "keys:/keys:ro"]
  depends_on:
    scheduler: {condition: service_healthy}
  environment:
    # Dask's default for the first of these halves throughput.
    MALLOC_TRIM_THRESHOLD_: "67108864"
    MALLOC_MMAP_THRESHOLD_: "33554432"

services:
  scheduler:
    <<: *service
    depends_on: {}
    volumes: ["keys:/keys"]
    command:
      - sh
      - -c
      - >-
        rm -f /keys/cert.pem /keys/key.pem && gpubatch keys /keys &&
        exec dask scheduler --host tls://scheduler:8786 --dashboard-address 0.0.0.0:8787
        --tls-ca-file /keys/cert.pem --tls-cert /keys/cert.pem --tls-key /keys/key.pem
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/health')"]
      interval: 2s
      retries: 30

  worker:
    <<: *service
    command: >-
      dask worker tls://scheduler:8786 --nthreads 2 --no-dashboard --dashboard-address 127.0.0.1:0
      --tls-ca-file /keys/cert.pem --tls-cert /keys/cert.pem --tls-key /keys/key.pem
    deploy: {replicas: 2}

  gpu-worker:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      args: {EXTRAS: "[cuda13]"}
    image: gpubatch:cuda13
    command: >-
      dask cuda worker tls://scheduler:8786 --nthreads 4 --no-dashboard
      --dashboard-address 127.0.0.1:0
      --tls-ca-file /keys/cert.pem --tls-cert /keys/cert.pem --tls-key /keys/key.pem
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  job:
    <<: *service
    profiles: [job]
    depends_on:
      scheduler: {condition: service_healthy}
      worker: {condition: service_started}
    command: gpubatch run configs/existing.yaml

volumes:
  data:
  keys:
    # In memory, so that the keys go when the cluster does.
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=1000,gid=1000,mode=0700"}
