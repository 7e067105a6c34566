groups:
  - name: certa
    rules:
      - alert: CertaDown
        expr: up{job="certa"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: CertaDamagedData
        expr: sum by (instance) (increase(certa_requests_total{code="DATA_LOSS"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} read a damaged file. Run certa check."

      # Callers' own mistakes, such as INVALID_ARGUMENT, are not the server's failures.
      - alert: CertaFailingCalls
        expr: |
          sum by (instance) (rate(certa_requests_total{code=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
            / sum by (instance) (rate(certa_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls. Read its log."

      - alert: CertaOverloaded
        expr: |
          sum by (instance) (rate(certa_requests_total{code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
            / sum by (instance) (rate(certa_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses or times out {{ $value | humanizePercentage }} of its calls. Check its load and its disk."

      - alert: CertaSlowSearches
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(certa_request_duration_seconds_bucket{rpc="Search"}[5m]))
          ) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 250 ms for one search in a hundred. Read its slow-query log."

      - alert: CertaWorkerRestarted
        expr: increase(certa_worker_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} died and was restarted."

      - alert: CertaCacheTooSmall
        expr: rate(certa_cache_evictions_total[10m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reopening indexes. Raise --cache-size."
