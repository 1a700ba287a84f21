# The image for gke.yaml. From the checkout's root: docker build -f launch/Dockerfile -t IMAGE .
FROM python:3.12-slim
WORKDIR /source
COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY jsedd jsedd
COPY experiments experiments
RUN pip install --no-cache-dir '.[tpu]'
ENV PYTHONUNBUFFERED=1
