# Not the slim image, since healpix has no wheel for this Python and needs a C compiler.
FROM python:3.14

# "[cuda13]" for GPU workers. Their CUDA libraries come as wheels, and the driver from the host.
ARG EXTRAS=""

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY gpubatch gpubatch
COPY configs configs
RUN pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}" \
    && rm -r gpubatch build \
    && useradd --uid 1000 --create-home gpubatch \
    && install -d -o gpubatch -g gpubatch -m 700 /data /keys

USER gpubatch
CMD ["gpubatch", "--help"]
