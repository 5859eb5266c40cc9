# Prometheus's alerting rules. docs/operating.md says what to do about each. An expression ends
# with its threshold.
groups:
  - name: lockstep
    rules:
      - alert: LockstepCoordinatorDown
        expr: (up and on (job, instance) last_over_time(lockstep_ready[1d])) < 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The coordinator at {{ $labels.instance }} cannot be scraped.

      - alert: LockstepNotReady
        # During an upgrade a cell's Service has two coordinators, of which one is enough.
        expr: (lockstep_ready unless on (namespace, service) lockstep_ready{service!=""} == 1) < 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has had no serving replica for 10 minutes."

      - alert: LockstepRequestsFailing
        expr: |
          sum without (outcome) (rate(lockstep_requests_total{outcome="failed"}[5m]))
          / sum without (outcome) (rate(lockstep_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.instance }} fail."

      - alert: LockstepRequestsRefused
        expr: |
          sum without (outcome) (rate(lockstep_requests_total{outcome="refused"}[5m]))
          / sum without (outcome) (rate(lockstep_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests."

      - alert: LockstepReplicaMissing
        expr: lockstep_replicas_short > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lacks the workers for a replica."

      - alert: LockstepRepeatedFailovers
        expr: increase(lockstep_failovers_total[30m]) > 2.5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lost three or more replicas in 30 minutes."

      - alert: LockstepLongQueue
        expr: histogram_quantile(0.95, rate(lockstep_queue_time_seconds_bucket[5m])) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One request in 20 waits over 5 s for a place at {{ $labels.instance }}.

      - alert: LockstepSlowTokens
        expr: histogram_quantile(0.95, rate(lockstep_inter_token_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One token in 20 takes over 0.5 s at {{ $labels.instance }}.

      - alert: LockstepKvCacheThrashing
        expr: rate(lockstep_preemptions_total[5m]) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} preempts {{ $value | humanize }} sequences a second."
