FROM python:3.11-slim
RUN pip install --no-cache-dir pytest pytest-json-ctrf
WORKDIR /app
COPY sales.csv .
