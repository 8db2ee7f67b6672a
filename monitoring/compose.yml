# `fleet dashboard` runs this. Both share the machine's network, because the watchers listen only on its loopback.
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/fleet/prometheus.yml
      - --web.listen-address=127.0.0.1:${FLEET_PROMETHEUS_PORT:-9469}
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --storage.tsdb.retention.size=2GB
    volumes:
      - .:/etc/fleet:ro,z
      - prometheus:/prometheus
    logging: &bounded
      driver: json-file
      options: {max-size: 10m, max-file: "2"}

  grafana:
    image: grafana/grafana:11.6.0
    network_mode: host
    restart: unless-stopped
    environment:
      FLEET_PROMETHEUS_PORT: ${FLEET_PROMETHEUS_PORT:-9469}
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SERVER_HTTP_PORT: ${FLEET_GRAFANA_PORT:-9468}
      GF_PATHS_PROVISIONING: /etc/fleet/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/fleet/dashboards/overview.json
      # Anyone on this machine may look, and there is no account to take over.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - .:/etc/fleet:ro,z
      - grafana:/var/lib/grafana
    logging: *bounded

volumes:
  prometheus:
  grafana:
