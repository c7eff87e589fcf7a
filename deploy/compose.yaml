# Five roles and PostgreSQL. `./prepare compose site RPC_URL` writes the folders that they mount.
name: bursar

x-role: &role
  image: bursar
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0, nofile: 65536 }
  restart: unless-stopped
  # Payments in flight get `shutdownGrace`, 90s by default.
  stop_grace_period: 100s
  depends_on:
    postgres: { condition: service_healthy }

services:
  gateway:
    <<: *role
    build: { context: .., dockerfile: deploy/Dockerfile }
    user: "10001:10001"
    volumes: ["./site/gateway:/etc/bursar:ro", /var/lib/bursar]
    networks: [agents, buyer, outside, database]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [authority, signer, paywall]

  authority:
    <<: *role
    user: "10002:10002"
    volumes: ["./site/authority:/etc/bursar:ro"]
    networks: [buyer, outside, database]
    ports: ["127.0.0.1:4050:4050"]

  signer:
    <<: *role
    user: "10003:10003"
    volumes: ["./site/signer:/etc/bursar:ro"]
    networks: [buyer, database]
    # With a PKCS#11 device, set `restart: "no"`: each start with a wrong PIN uses up one of its tries.

  paywall:
    <<: *role
    user: "10004:10004"
    volumes: ["./site/paywall:/etc/bursar:ro", /var/lib/bursar]
    networks: [outside, database]
    ports: ["127.0.0.1:4021:4021", "127.0.0.1:4051:4051"]
    depends_on: [facilitator]

  facilitator:
    <<: *role
    user: "10005:10005"
    volumes: ["./site/facilitator:/etc/bursar:ro"]
    networks: [outside, database]

  # Not a server: `docker compose run --rm replace-key`. See docs/payment-key.md.
  replace-key:
    <<: *role
    profiles: [by-hand]
    restart: "no"
    # Root owns the files, and a new key must get the signer's group.
    user: "0:10003"
    entrypoint: [bursar, wallet, replace-key, --authority, /etc/authority/bursar.yaml, --facilitator, /etc/facilitator/bursar.yaml]
    command: []
    volumes: ["./site/signer:/etc/bursar", "./site/authority:/etc/authority:ro", "./site/facilitator:/etc/facilitator:ro"]
    networks: [outside, database]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD_FILE: /etc/bursar/password
    volumes:
      - ./site/postgres:/etc/bursar:ro
      - ./site/postgres/roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
      - ledgers:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Over TCP, since the server that runs roles.sql listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30

networks:
  # Put agents on this network alone: the gateway is then all that they can reach.
  agents: { internal: true }
  buyer: { internal: true }
  database: { internal: true }
  outside: {}

volumes:
  ledgers: {}
