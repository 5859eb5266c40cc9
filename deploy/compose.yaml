# A coordinator, CPU workers, Prometheus and Grafana on one host. docs/deploying.md has the commands.
name: lockstep

x-lockstep: &lockstep
  image: lockstep:cpu
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["cache:/cache"]
  # Open requests finish before a process exits.
  stop_grace_period: 10m

x-environment: &environment
  LOCKSTEP_CLUSTER_TOKEN: ${LOCKSTEP_CLUSTER_TOKEN:?set it to a secret, such as the output of openssl rand -hex 20}
  HF_TOKEN: ${HF_TOKEN:-}

services:
  coordinator:
    <<: *lockstep
    build:
      context: ..
      dockerfile: deploy/Dockerfile.cpu
    command:
      - coordinator
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      - --host=0.0.0.0
      - --data-parallel-size=auto
      - --tensor-parallel-size=${TENSOR_PARALLEL_SIZE:-1}
    environment:
      <<: *environment
      LOCKSTEP_API_KEY: ${LOCKSTEP_API_KEY:-}
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]

  worker:
    <<: *lockstep
    depends_on: [coordinator]
    command:
      - worker
      - --coordinator=coordinator:8002
      - --count=${WORKERS:-1}
      - --host=0.0.0.0
      - --port=8000
    environment: *environment
    shm_size: 4gb

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    depends_on: [prometheus]
    # Anyone on this host may look, and there is no account with a default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lockstep.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/lockstep.yaml:ro
      - ../helm/files/dashboard.json:/etc/grafana/dashboards/lockstep.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  cache:
  prometheus:
