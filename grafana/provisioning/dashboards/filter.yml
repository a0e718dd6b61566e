apiVersion: 1
providers:
  - name: filter
    type: file
    options:
      path: /etc/grafana/dashboards
