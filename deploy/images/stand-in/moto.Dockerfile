FROM ebb-base:local
COPY python /opt/python
CMD ["/opt/python/bin/python", "-m", "moto.server", "--host", "0.0.0.0", "--port", "5000"]
