# A broker, two workers and three simulated nodes. In this folder:
#
#   ./accounts.py amqp://rabbitmq secrets worker operator node-sim-1 node-sim-2 node-sim-3
#   docker compose up --build --detach
#   docker compose run --rm operator boot --flavor m1.small
name: zonecast

x-zonecast: &zonecast
  image: zonecast:0.1.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    rabbitmq: { condition: service_healthy }

x-worker: &worker
  <<: *zonecast
  command: [worker, --http, "0.0.0.0:8080"]
  env_file: secrets/worker.env

# A node may not declare the zone, so a worker goes first.
x-node: &node
  <<: *zonecast
  depends_on: [worker-1]
  volumes: [/var/lib/zonecast]

services:
  rabbitmq:
    image: rabbitmq:4
    # Its data is filed under its host name.
    hostname: rabbitmq
    restart: unless-stopped
    volumes:
      - rabbitmq:/var/lib/rabbitmq
      - ./rabbitmq.conf:/etc/rabbitmq/conf.d/20-zonecast.conf:ro
      - ./secrets/definitions.json:/etc/rabbitmq/definitions.json:ro
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  worker-1:
    <<: *worker
    build: { context: .., dockerfile: deploy/Dockerfile }
    ports: ["127.0.0.1:8080:8080"]
  worker-2: *worker

  sim-1:
    <<: *node
    command: [node, --host, sim-1, --driver, simulated, --state-dir, /var/lib/zonecast]
    env_file: secrets/node-sim-1.env
  sim-2:
    <<: *node
    command: [node, --host, sim-2, --driver, simulated, --state-dir, /var/lib/zonecast]
    env_file: secrets/node-sim-2.env
  sim-3:
    <<: *node
    command: [node, --host, sim-3, --driver, simulated, --state-dir, /var/lib/zonecast]
    env_file: secrets/node-sim-3.env

  operator:
    <<: *zonecast
    profiles: [commands]
    restart: "no"
    command: [status]
    env_file: secrets/operator.env

volumes:
  rabbitmq:
