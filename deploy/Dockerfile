# From the checkout's top folder: docker build -f deploy/Dockerfile -t streamrasch:0.1.0 .
FROM python:3.11-slim-bookworm AS base

# numba keys its cache on the CPU, so kernels built for this machine would be of no use on another.
# The default runs anywhere; x86-64-v3 is for hosts that all have AVX2.
ARG CPU=generic
ENV PATH=/opt/streamrasch/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    OPENBLAS_NUM_THREADS=1

FROM base AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamrasch streamrasch
# hadolint ignore=DL3013
RUN python -m venv /opt/streamrasch && pip install --no-cache-dir ".[avro,fast,msk]"

WORKDIR /
COPY deploy/compile-kernels.py ./
RUN NUMBA_CACHE_DIR=/opt/streamrasch/kernels python compile-kernels.py

FROM base
COPY --from=build /opt/streamrasch /opt/streamrasch
COPY deploy/entrypoint /opt/streamrasch/entrypoint
RUN useradd --uid 10001 --no-create-home streamrasch && install -d -m 700 -o 10001 -g 10001 /state
USER 10001:10001
ENV STREAMRASCH_STATE=/state \
    STREAMRASCH_LOG_FORMAT=json
VOLUME /state
EXPOSE 8080
ENTRYPOINT ["/opt/streamrasch/entrypoint"]
CMD ["run"]
