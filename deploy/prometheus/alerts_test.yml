# Run with: promtool test rules deploy/prometheus/alerts_test.yml
# In each test the instance "bad" must raise the alert, and the instance "good" must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server that stays down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="certa", instance="bad"}', values: 1 0 0 0 0}
      - {series: 'up{job="certa", instance="good"}', values: 1 1 1 0 1}
    alert_rule_test:
      - eval_time: 3m
        alertname: CertaDown
        exp_alerts:
          - exp_labels: {severity: critical, job: certa, instance: bad}
            exp_annotations: {summary: bad does not answer.}

  - name: a damaged read, but not one long ago
    interval: 1m
    input_series:
      - {series: 'certa_requests_total{instance="bad", rpc="Search", code="DATA_LOSS"}', values: 0x25 1x10}
      - {series: 'certa_requests_total{instance="good", rpc="Search", code="DATA_LOSS"}', values: 1x35}
    alert_rule_test:
      - eval_time: 30m
        alertname: CertaDamagedData
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad read a damaged file. Run certa check.}

  - name: the server's failures and refusals, but not its callers' mistakes
    interval: 1m
    input_series:
      - {series: 'certa_requests_total{instance="bad", rpc="Search", code="OK"}', values: 0+88x15}
      - {series: 'certa_requests_total{instance="bad", rpc="Search", code="INTERNAL"}', values: 0+2x15}
      - {series: 'certa_requests_total{instance="bad", rpc="Search", code="RESOURCE_EXHAUSTED"}', values: 0+10x15}
      - {series: 'certa_requests_total{instance="good", rpc="Search", code="OK"}', values: 0+50x15}
      - {series: 'certa_requests_total{instance="good", rpc="Search", code="INVALID_ARGUMENT"}', values: 0+49x15}
      - {series: 'certa_requests_total{instance="good", rpc="Search", code="DEADLINE_EXCEEDED"}', values: 0+1x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: CertaFailingCalls
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad fails 2% of its calls. Read its log.}
      - eval_time: 15m
        alertname: CertaOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad refuses or times out 10% of its calls. Check its load and its disk.}

  - name: slow searches, but not long loads
    interval: 1m
    input_series:
      - {series: 'certa_request_duration_seconds_bucket{instance="bad", rpc="Search", le="0.1"}', values: 0+90x20}
      - {series: 'certa_request_duration_seconds_bucket{instance="bad", rpc="Search", le="1.0"}', values: 0+100x20}
      - {series: 'certa_request_duration_seconds_bucket{instance="bad", rpc="Search", le="+Inf"}', values: 0+100x20}
      - {series: 'certa_request_duration_seconds_bucket{instance="good", rpc="UpsertRows", le="1.0"}', values: 0x20}
      - {series: 'certa_request_duration_seconds_bucket{instance="good", rpc="UpsertRows", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: CertaSlowSearches
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad takes over 250 ms for one search in a hundred. Read its slow-query log.}

  - name: a worker that has just died, but not one that died long ago
    interval: 1m
    input_series:
      - {series: 'certa_worker_restarts_total{instance="bad"}', values: 0x25 1x10}
      - {series: 'certa_worker_restarts_total{instance="good"}', values: 0x5 1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: CertaWorkerRestarted
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: A worker of bad died and was restarted.}

  - name: a cache that thrashes, but not one that evicts now and then
    interval: 1m
    input_series:
      - {series: 'certa_cache_evictions_total{instance="bad"}', values: 0+600x30}
      - {series: 'certa_cache_evictions_total{instance="good"}', values: 0+5x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: CertaCacheTooSmall
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad keeps reopening indexes. Raise --cache-size.}
