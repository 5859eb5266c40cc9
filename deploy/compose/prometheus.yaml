global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: lockstep
    static_configs:
      - targets: ["coordinator:8000", "worker:8000"]
