FROM python:3.14-bookworm AS build
# Ray needs EXTRAS=s3,ray.
ARG EXTRAS
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/certa \
    && python -m pip --python /opt/certa/bin/python install --no-cache-dir \
        --constraint constraints.txt ".[${EXTRAS:-s3}]"
# Certa never loads Arrow's own network clients, nor any library's headers, tests or symbols.
RUN libraries=$(echo /opt/certa/lib/python*/site-packages) \
    && for part in flight s3 gcs azure; do rm "$libraries"/pyarrow/*"$part"*.so*; done \
    && rm -r "$libraries"/pyarrow/include \
    && find "$libraries" -type d -name tests -prune -exec rm -r {} + \
    && strip "$libraries"/llvmlite/binding/*.so "$libraries"/pyarrow/*.so*

FROM python:3.14-slim-bookworm
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/certa certa \
    && install -d -o certa -g certa /var/lib/certa
COPY --from=build /opt/certa /opt/certa

# Kernels are compiled for the processor that runs them, so they are kept in the volume and not in
# the image. The server refuses this address until it has CERTA_API_KEYS or CERTA_ALLOW_ANONYMOUS.
ENV PATH=/opt/certa/bin:$PATH \
    CERTA_DATA=/var/lib/certa/data \
    CERTA_KERNEL_CACHE=/var/lib/certa/kernels \
    CERTA_LISTEN=0.0.0.0:50051 \
    CERTA_METRICS=0.0.0.0:9464
USER 10001:10001
WORKDIR /var/lib/certa
VOLUME /var/lib/certa
EXPOSE 50051 9464

# The start period covers the first start, which compiles the kernels.
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]
ENTRYPOINT ["certa"]
CMD ["serve"]
