# The five services over Postgres, Redis and a shared volume:
#   WEIR_SECRET=$(openssl rand -hex 32) docker compose -f deploy/compose.yaml up
name: weir

x-weir: &weir
  image: weir
  build: {context: .., dockerfile: deploy/Dockerfile}
  stop_grace_period: 30s
  depends_on: {catalog: {condition: service_healthy}, tables: {condition: service_completed_successfully}}
  volumes: [./k8s/base:/project:ro, tables:/tables]
  environment:
    WEIR_AUTH__SECRET: ${WEIR_SECRET:?}
    WEIR_CLUSTER__SECRET: ${WEIR_SECRET:?}
    WEIR_CLUSTER__PLANNER: planner:50051
    WEIR_CLUSTER__WORKERS: connector-worker:50051
    WEIR_CLUSTER__STORAGE: storage:50051
    WEIR_CLUSTER__ML: ml:50051
    WEIR_CATALOG__URL: postgres://postgres:${WEIR_SECRET:?}@catalog/postgres
    WEIR_CACHE__REDIS_URL: redis://cache
    WEIR_STORAGE__URL: file:///tables

services:
  gateway:
    <<: *weir
    command: serve --role gateway --http 0.0.0.0:8080 --flight 0.0.0.0:50051
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:50051:50051"]
  planner:
    <<: *weir
    command: serve --role planner --flight 0.0.0.0:50051
  connector-worker:
    <<: *weir
    command: serve --role connector-worker --flight 0.0.0.0:50051
  storage:
    <<: *weir
    command: serve --role storage --flight 0.0.0.0:50051
  ml:
    <<: *weir
    command: serve --role ml --flight 0.0.0.0:50051
  catalog:
    image: postgres:17
    environment: {POSTGRES_PASSWORD: "${WEIR_SECRET:?}"}
    volumes: [catalog:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 2s, retries: 30}
  cache:
    image: redis:7
  # A new volume belongs to root, and Weir does not run as root.
  tables:
    image: busybox
    command: chown 65532:65532 /tables
    volumes: [tables:/tables]

volumes: {catalog: {}, tables: {}}
