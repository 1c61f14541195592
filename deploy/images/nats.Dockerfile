FROM nats:2.12-alpine
# Needs the monitoring port, which deploy/nats/nats.conf opens.
HEALTHCHECK --interval=2s --timeout=5s --start-period=1m \
    CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8222/healthz"]
ENTRYPOINT ["nats-server"]
CMD ["--jetstream", "--http_port", "8222"]
