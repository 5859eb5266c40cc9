# For `promtool test rules`. In each case "bad" must fire, and every other instance must not.
rule_files:
  - ../../helm/files/alerts.yaml

tests:
  - name: a coordinator stops answering, but a target that never was one is not ours
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="bad"}', values: 1x4 0x200}
      - {series: 'lockstep_ready{job="j",instance="bad"}', values: 1x4 stale}
      - {series: 'up{job="j",instance="good"}', values: 1x204}
      - {series: 'lockstep_ready{job="j",instance="good"}', values: 1x204}
      - {series: 'up{job="j",instance="other"}', values: 0x204}
    alert_rule_test:
      - {alertname: LockstepCoordinatorDown, eval_time: 6m}
      - alertname: LockstepCoordinatorDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: bad}
            exp_annotations: {summary: The coordinator at bad cannot be scraped.}

  - name: loading for some minutes is no outage
    interval: 1m
    input_series:
      - {series: 'lockstep_ready{instance="bad"}', values: 0x20}
      - {series: 'lockstep_ready{instance="loads"}', values: 0x8 1x11}
      - {series: 'lockstep_replicas_short{instance="bad"}', values: 1x20}
      - {series: 'lockstep_replicas_short{instance="loads"}', values: 1x8 0x11}
    alert_rule_test:
      - {alertname: LockstepNotReady, eval_time: 8m}
      - {alertname: LockstepReplicaMissing, eval_time: 8m}
      - alertname: LockstepNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad has had no serving replica for 10 minutes.}
      - alertname: LockstepReplicaMissing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad lacks the workers for a replica.}

  - name: a slow upgrade is no outage, but a coordinator stands in only for one of its own Service
    interval: 1m
    input_series:
      - {series: 'lockstep_ready{namespace="a",service="s",instance="old"}', values: 1x20}
      - {series: 'lockstep_ready{namespace="a",service="s",instance="new"}', values: 0x20}
      - {series: 'lockstep_ready{namespace="a",service="t",instance="bad"}', values: 0x20}
      - {series: 'lockstep_ready{namespace="b",service="s",instance="bad"}', values: 0x20}
    alert_rule_test:
      - alertname: LockstepNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, service: t, instance: bad}
            exp_annotations: {summary: bad has had no serving replica for 10 minutes.}
          - exp_labels: {severity: critical, namespace: b, service: s, instance: bad}
            exp_annotations: {summary: bad has had no serving replica for 10 minutes.}

  - name: shares of requests, where clients' own faults and idleness count for nothing
    interval: 1m
    input_series:
      - {series: 'lockstep_requests_total{instance="bad",outcome="completed"}', values: 0+70x20}
      - {series: 'lockstep_requests_total{instance="bad",outcome="failed"}', values: 0+10x20}
      - {series: 'lockstep_requests_total{instance="bad",outcome="refused"}', values: 0+20x20}
      - {series: 'lockstep_requests_total{instance="good",outcome="invalid"}', values: 0+500x20}
      - {series: 'lockstep_requests_total{instance="good",outcome="failed"}', values: 0+1x20}
      - {series: 'lockstep_requests_total{instance="good",outcome="refused"}', values: 0+10x20}
      - {series: 'lockstep_requests_total{instance="idle",outcome="failed"}', values: 7x20}
      - {series: 'lockstep_requests_total{instance="idle",outcome="refused"}', values: 7x20}
    alert_rule_test:
      - alertname: LockstepRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: 10% of the requests to bad fail.}
      - alertname: LockstepRequestsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad refuses 20% of its requests.}

  - name: three failovers, but neither two nor a restart
    interval: 1m
    input_series:
      - {series: 'lockstep_failovers_total{instance="bad"}', values: 0x30 1 2 3x60}
      - {series: 'lockstep_failovers_total{instance="twice"}', values: 0x30 1 2x61}
      - {series: 'lockstep_failovers_total{instance="restarted"}', values: 9x30 0x62}
    alert_rule_test:
      - alertname: LockstepRepeatedFailovers
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad lost three or more replicas in 30 minutes.}
      - {alertname: LockstepRepeatedFailovers, eval_time: 80m}

  - name: one slow in 10, but not one in 50
    interval: 1m
    input_series:
      - {series: 'lockstep_queue_time_seconds_bucket{instance="bad",le="5"}', values: 0+90x20}
      - {series: 'lockstep_queue_time_seconds_bucket{instance="bad",le="10"}', values: 0+100x20}
      - {series: 'lockstep_queue_time_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'lockstep_queue_time_seconds_bucket{instance="good",le="5"}', values: 0+98x20}
      - {series: 'lockstep_queue_time_seconds_bucket{instance="good",le="10"}', values: 0+100x20}
      - {series: 'lockstep_queue_time_seconds_bucket{instance="good",le="+Inf"}', values: 0+100x20}
      - series: lockstep_inter_token_latency_seconds_bucket{instance="bad",le="0.5"}
        values: 0+90x20
      - series: lockstep_inter_token_latency_seconds_bucket{instance="bad",le="1"}
        values: 0+100x20
      - series: lockstep_inter_token_latency_seconds_bucket{instance="bad",le="+Inf"}
        values: 0+100x20
      - series: lockstep_inter_token_latency_seconds_bucket{instance="good",le="0.5"}
        values: 0+98x20
      - series: lockstep_inter_token_latency_seconds_bucket{instance="good",le="1"}
        values: 0+100x20
      - series: lockstep_inter_token_latency_seconds_bucket{instance="good",le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - alertname: LockstepLongQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: One request in 20 waits over 5 s for a place at bad.}
      - alertname: LockstepSlowTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: One token in 20 takes over 0.5 s at bad.}

  - name: steady preemption, but not a burst
    interval: 1m
    input_series:
      - {series: 'lockstep_preemptions_total{instance="bad"}', values: 0+120x30}
      - {series: 'lockstep_preemptions_total{instance="burst"}', values: 0x15 1000x15}
    alert_rule_test:
      - alertname: LockstepKvCacheThrashing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad preempts 2 sequences a second.}
