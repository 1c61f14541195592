# An AWS stand-in for `make test-aws`. The full Python image has curl, which that test uses.
FROM python:3.12-trixie
COPY moto.requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/moto.requirements.txt
CMD ["python", "-m", "moto.server", "--host", "0.0.0.0", "--port", "5000"]
