apiVersion: 1
providers:
  - name: certa
    options:
      path: /etc/grafana/dashboards
