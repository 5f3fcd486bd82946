# One Kafka node and one daemon, for a trial:
#   export STREAMRASCH_HTTP_TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
# Both are published on loopback only. Kafka is on localhost:9092, where `streamrasch send` looks by default.
name: streamrasch

services:
  kafka:
    image: apache/kafka:4.3.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_RETENTION_MS: -1  # a replay needs the ratings

  # It waits by itself for the broker, and for the ratings topic.
  streamrasch:
    image: streamrasch:0.1.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on: [kafka]
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    volumes: ["state:/state"]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      STREAMRASCH_BOOTSTRAP_SERVERS: kafka:19092
      STREAMRASCH_LEVELS: ${STREAMRASCH_LEVELS:-1..5}
      STREAMRASCH_HTTP: 0.0.0.0:8080
      STREAMRASCH_HTTP_TOKEN: ${STREAMRASCH_HTTP_TOKEN:?set it to a secret, which the page will ask for}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=3)"]
      interval: 30s
      start_period: 30s

volumes:
  kafka:
  state:
