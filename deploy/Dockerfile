# From the repository's root: docker build -f deploy/Dockerfile -t handrail .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# Install the dependencies first, so that a change to the source doesn't rebuild this layer. requirements.txt also lists
# development tools, so it is used only to pin versions.
COPY pyproject.toml requirements.txt ./
RUN python -m venv /opt/build \
 && /opt/build/bin/pip install --constraint requirements.txt hatchling \
 && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > needed.txt \
 && python -m venv /opt/handrail \
 && /opt/handrail/bin/pip install --constraint requirements.txt --requirement needed.txt

COPY . .
RUN /opt/build/bin/hatchling build --target wheel \
 && /opt/handrail/bin/pip install --no-deps dist/*.whl

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data handrail \
 && install --directory --owner handrail --group handrail --mode 700 /data
COPY --from=build /opt/handrail /opt/handrail
ENV PATH=/opt/handrail/bin:$PATH HANDRAIL_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

# The exec form starts no shell, so SIGTERM reaches the node and it can shut down gracefully.
ENTRYPOINT ["handrail"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
