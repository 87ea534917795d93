# The gateway alone. From the repository's root: docker build -f docker/Dockerfile -t vllm-gateway .
FROM python:3.11-slim AS build
WORKDIR /src
COPY docker/requirements.txt ./
RUN python -m venv --without-pip /opt/gateway \
    && pip --python /opt/gateway/bin/python install --no-cache-dir --require-hashes --no-deps -r requirements.txt
COPY pyproject.toml README.md ./
COPY chat_templates chat_templates
COPY docs/changes.md docs/repairs.md docs/
COPY gateway gateway
RUN pip --python /opt/gateway/bin/python install --no-cache-dir --no-deps . \
    && pip --python /opt/gateway/bin/python check

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/cache/gateway --create-home gateway \
    && install -d -o gateway -g gateway /var/cache/gateway/metrics
COPY --from=build /opt/gateway /opt/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/var/cache/gateway \
    GATEWAY_HOST=0.0.0.0
USER 10001:10001
EXPOSE 9000
# http.client, since urllib would send the check through HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ.get('GATEWAY_PORT', 9000)); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["gateway"]
CMD ["serve"]
