# A trainer, two workers, vLLM on a GPU and one Apache Kafka broker. The broker has no login and keeps one copy, and
# only its port is published, to this machine alone.
x-rubricdb: &rubricdb
  build:
    context: ../..
    dockerfile_inline: |
      FROM python:3.12
      COPY . /rubricdb
      RUN pip install "/rubricdb[train,kafka]"
      WORKDIR /rubricdb/examples/hosts
  restart: on-failure # Either resumes from the ledger, and ends with status 0 when the run has finished.
  environment:
    RUBRICDB_LEDGER: kafka://kafka:19092/lab
    RUBRICDB_MIRRORS: /mirrors
    PYTHONPATH: /rubricdb/examples # For the demo's judge.
  depends_on:
    kafka: { condition: service_started }
    vllm: { condition: service_healthy }

services:
  trainer:
    <<: *rubricdb
    command: rubricdb train config.toml
    stop_grace_period: 5m # To save a checkpoint.
    volumes: ["weights:/weights", "checkpoints:/mirrors"]

  worker:
    <<: *rubricdb
    command: rubricdb worker config.toml
    deploy: { replicas: 2 }

  vllm:
    image: vllm/vllm-openai:v0.32.0
    command: >-
      HuggingFaceTB/SmolLM2-135M-Instruct --logprobs-mode processed_logprobs --enable-lora --max-loras 2
    environment:
      VLLM_ALLOW_RUNTIME_LORA_UPDATING: "True"
      VLLM_NO_USAGE_STATS: "1"
    gpus: all
    volumes: ["weights:/weights:ro"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 10m

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["ledgers:/var/lib/kafka/data"]
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data # The image's default is in /tmp, which goes with the container.
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,QUORUM://127.0.0.1:9093
      # Clients reconnect to these, whatever they were given.
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,QUORUM:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_CONTROLLER_LISTENER_NAMES: QUORUM
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false" # A topic made that way would expire its records.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"

volumes:
  checkpoints:
  ledgers:
  weights:
