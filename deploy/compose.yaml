# Two nodes on PostgreSQL and Redis, behind nginx. docs/operations/production.md has the steps.
name: handrail

x-node: &node
  image: handrail
  pull_policy: never
  restart: unless-stopped
  init: true
  stop_grace_period: 45s # Model calls in progress get 20 s to finish, and their results must then be stored.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: .env
  environment:
    HANDRAIL_PUBLIC_URL: ${HANDRAIL_PUBLIC_URL:?set it in deploy/.env}
    HANDRAIL_SECRET_KEY: ${HANDRAIL_SECRET_KEY:?set it in deploy/.env}
    HANDRAIL_VAULT_KEYS: ${HANDRAIL_VAULT_KEYS:?set it in deploy/.env}
    HANDRAIL_DATABASE_URL: postgresql://handrail:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/handrail
    HANDRAIL_REDIS_URL: redis://redis:6379/0
    HANDRAIL_TRUSTED_PROXIES: 172.28.0.10
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  # The addresses are fixed because nginx resolves names only at startup, and a recreated node could get a new address.
  node1:
    <<: *node
    build: {context: .., dockerfile: deploy/Dockerfile}
    networks:
      front: {ipv4_address: 172.28.0.11}
      back: {}

  node2:
    <<: *node
    networks:
      front: {ipv4_address: 172.28.0.12}
      back: {}

  proxy:
    image: nginx:stable-alpine
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ./certs:/etc/nginx/certs:ro
    healthcheck:
      # Two requests, so that round robin reaches both nodes. This is how nginx notices a frozen node.
      test: [CMD, curl, --fail, --silent, --insecure, "https://127.0.0.1/healthz", "https://127.0.0.1/healthz"]
      interval: 1s
      timeout: 10s
    networks:
      front: {ipv4_address: 172.28.0.10}

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: handrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Check over TCP. While the image creates the database, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, handrail]
      interval: 2s
      retries: 30
    networks: [back]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --save, ""] # Handrail uses Redis only for pub/sub, so nothing needs saving.
    networks: [back]

networks:
  front:
    ipam:
      config:
        - subnet: 172.28.0.0/24
  back:
    internal: true

volumes:
  postgres:
