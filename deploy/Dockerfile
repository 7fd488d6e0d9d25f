# From the root of the repository: docker build -f deploy/Dockerfile -t berth:0.1.0 .
FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY src src
RUN python -m venv /opt/berth && /opt/berth/bin/pip install --no-cache-dir .

FROM python:3.15-slim
COPY --from=build /opt/berth /opt/berth
USER 65532:65532
ENTRYPOINT ["/opt/berth/bin/berth"]
CMD ["run"]
