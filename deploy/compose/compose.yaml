# A centre, NATS and two edges on one machine, to try a fleet. Run ./prepare, which starts it.
name: menshen

x-node: &node
  image: menshen
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 45s
  depends_on: [nats]

services:
  nats:
    image: nats:2.10-alpine
    command: [nats-server, -c, /etc/nats/nats.conf]
    working_dir: /var/lib/nats
    restart: unless-stopped
    env_file: [{ path: .env, required: false }]
    volumes:
      - nats:/var/lib/nats
      - ../nats.conf:/etc/nats/nats.conf:ro
      - ./secrets/nats.pem:/var/lib/nats/nats.pem:ro
      - ./secrets/nats.key:/var/lib/nats/nats.key:ro

  centre:
    <<: *node
    command: [serve, --config, /etc/menshen/centre.toml, --data-dir, data]
    environment:
      NATS_PASSWORD: ${NATS_CENTRE_PASSWORD:?run ./prepare first}
    volumes:
      - centre:/var/lib/menshen
      - centre-key:/var/lib/menshen-key
      - ./centre.toml:/etc/menshen/centre.toml:ro
      - ./secrets/nats.pem:/etc/menshen/nats.pem:ro

  edge-1:
    <<: *node
    command: [serve, --config, /etc/menshen/edge.toml, --data-dir, data]
    hostname: edge-1
    environment:
      NATS_PASSWORD: ${NATS_DEFAULT_PASSWORD:?run ./prepare first}
    ports: ["127.0.0.1:8441:8443/tcp", "127.0.0.1:8441:8443/udp"]
    volumes:
      - edge-1:/var/lib/menshen
      - edge-1-key:/var/lib/menshen-key
      - ./edge.toml:/etc/menshen/edge.toml:ro
      - ./secrets/nats.pem:/etc/menshen/nats.pem:ro
      - ./secrets/edge-1.token:/etc/menshen/join.token:ro

  edge-2:
    <<: *node
    command: [serve, --config, /etc/menshen/edge.toml, --data-dir, data]
    hostname: edge-2
    environment:
      NATS_PASSWORD: ${NATS_DEFAULT_PASSWORD:?run ./prepare first}
    ports: ["127.0.0.1:8442:8443/tcp", "127.0.0.1:8442:8443/udp"]
    volumes:
      - edge-2:/var/lib/menshen
      - edge-2-key:/var/lib/menshen-key
      - ./edge.toml:/etc/menshen/edge.toml:ro
      - ./secrets/nats.pem:/etc/menshen/nats.pem:ro
      - ./secrets/edge-2.token:/etc/menshen/join.token:ro

volumes: { nats: {}, centre: {}, edge-1: {}, edge-2: {}, centre-key: {}, edge-1-key: {}, edge-2-key: {} }
