# The first fleet's watcher listens on 9470, the next on 9471, and so on. `fleet status` shows the address.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fleet
    static_configs:
      - targets: ["127.0.0.1:9470"]
