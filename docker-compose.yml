# docs/deployment.md explains each service. Every port is published on loopback only.
name: certa

services:
  certa:
    build: .
    environment:
      # Only this machine and the services below can reach the server. Before you publish its
      # port more widely, replace this with CERTA_API_KEYS and TLS.
      CERTA_ALLOW_ANONYMOUS: "true"
      CERTA_WORKERS: ${CERTA_WORKERS:-1}
      CERTA_CACHE_SIZE: ${CERTA_CACHE_SIZE:-4GiB}
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9464:9464
    volumes:
      - certa:/var/lib/certa
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # After SIGTERM the server gives its calls 25 s to finish.
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    profiles: [grafana]
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look. There is no account, so no default password either.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/certa.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

  loadtest:
    profiles: [loadtest]
    build: .
    entrypoint:
      - certa
      - loadtest
      - --target=grpc://certa:50051
      - --metrics=http://certa:9464/metrics
    command: [--help]
    # Query files are read from the project's folder, and reports are written there.
    working_dir: /files
    volumes:
      - .:/files
    healthcheck:
      disable: true
    depends_on:
      certa:
        condition: service_healthy

  # The profile `ray`: a second server, which is also Ray's head, and two nodes. See docs/scaling.md.
  ray-server:
    <<: &ray
      profiles: [ray]
      build:
        context: .
        args: {EXTRAS: "s3,ray"}
      environment:
        CERTA_ALLOW_ANONYMOUS: "true"
        CERTA_CACHE_SIZE: ${CERTA_CACHE_SIZE:-4GiB}
        CERTA_RAY: auto
        RAY_AUTH_MODE: token
        RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:-}
        RAY_USAGE_STATS_ENABLED: "0"
        # Even with statistics off, Ray reports that they are.
        RAY_USAGE_STATS_REPORT_URL: http://127.0.0.1:9
      volumes:
        - ray:/var/lib/certa
      shm_size: 2gb
      init: true
      cap_drop: [ALL]
      security_opt: ["no-new-privileges:true"]
      restart: unless-stopped
    # The empty file keeps Ray from asking three clouds' metadata addresses where it runs.
    entrypoint:
      - sh
      - -c
      - >-
        echo {} > ~/ray_bootstrap_config.yaml &&
        ray start --head --port=6379 --num-cpus=0 --include-dashboard=false &&
        exec certa serve
    ports:
      - 127.0.0.1:50052:50051
    stop_grace_period: 30s

  ray-node:
    <<: *ray
    entrypoint: [ray, start, "--address=ray-server:6379", --block]
    deploy:
      replicas: 2
    healthcheck:
      disable: true
    depends_on: [ray-server]

volumes:
  certa:
  ray:
  prometheus:
