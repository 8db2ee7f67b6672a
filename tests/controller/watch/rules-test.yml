# For `promtool test rules`. Beside each series that must raise an alert is one that must not.
rule_files: [../../../monitoring/rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'fleet_node_state{fleet="f", node="sick", state="failed"}', values: 1x2 stale}
      - {series: 'fleet_node_state{fleet="f", node="sick", state="down"}', values: _x3 1x20}
      - {series: 'fleet_node_state{fleet="f", node="deaf", state="training"}', values: 1x20}
      - {series: 'fleet_node_state{fleet="f", node="alone", state="training"}', values: 1x20}
      - {series: 'fleet_node_peers{fleet="f", node="deaf"}', values: 0x20}
      - {series: 'fleet_node_peers{fleet="f", node="sick"}', values: 0x20}
      - {series: 'fleet_node_peers{fleet="f", node="alone"}', values: 0x20}
      - {series: 'fleet_node_possible_peers{fleet="f", node="deaf"}', values: 1x20}
      - {series: 'fleet_node_possible_peers{fleet="f", node="sick"}', values: 1x20}
      - {series: 'fleet_node_possible_peers{fleet="f", node="alone"}', values: 0x20}
      - {series: 'fleet_node_start_timestamp_seconds{fleet="f", node="sick"}', values: 1+60x20}
      - {series: 'fleet_node_start_timestamp_seconds{fleet="f", node="deaf"}', values: 1 2 3x18}
      - {series: 'fleet_host_up{fleet="f", host="lost"}', values: 0x20}
      - {series: 'fleet_host_up{fleet="f", host="blinks"}', values: 1x7 0x12}
      - {series: 'fleet_gpu_temperature_celsius{fleet="f", host="h", gpu="0"}', values: 90x20}
      - {series: 'fleet_gpu_temperature_celsius{fleet="f", host="h", gpu="1"}', values: 83x20}
      - {series: 'fleet_gpu_probe_success{fleet="f", host="h"}', values: 0x20}
      - {series: 'fleet_gpu_probe_success{fleet="f", host="well"}', values: 1x20}
      - {series: 'fleet_host_disk_free_bytes{fleet="f", host="h"}', values: 1e9x20}
      - {series: 'fleet_host_disk_free_bytes{fleet="f", host="well"}', values: 3e9x20}
      - {series: 'fleet_spent_dollars{fleet="f"}', values: 0+1x20}
      - {series: 'fleet_budget_dollars{fleet="f"}', values: 10x20}
      - {series: 'fleet_spent_dollars{fleet="without"}', values: 99x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: FleetNodeStalled}
      - {eval_time: 7m, alertname: FleetBudgetNearlySpent}
      - eval_time: 5m
        alertname: FleetNodeStalled
        exp_alerts:
          - {exp_labels: {fleet: f, node: sick}, exp_annotations: {summary: "sick of f is stalled, failed or down"}}
      - eval_time: 11m
        alertname: FleetHostLost
        exp_alerts: [{exp_labels: {fleet: f, host: lost}, exp_annotations: {summary: lost of f does not answer}}]
      - eval_time: 11m
        alertname: FleetRestartLoop
        exp_alerts: [{exp_labels: {fleet: f, node: sick}, exp_annotations: {summary: sick of f keeps restarting}}]
      - eval_time: 11m
        alertname: FleetNodeIsolated
        exp_alerts:
          - {exp_labels: {fleet: f, node: deaf}, exp_annotations: {summary: deaf of f hears none of its peers}}
      - eval_time: 11m
        alertname: FleetGpuHot
        exp_alerts: [{exp_labels: {fleet: f, host: h, gpu: "0"}, exp_annotations: {summary: GPU 0 of h in f is hot}}]
      - eval_time: 11m
        alertname: FleetGpuProbeFailing
        exp_alerts: [{exp_labels: {fleet: f, host: h}, exp_annotations: {summary: nvidia-smi hangs or fails on h of f}}]
      - eval_time: 11m
        alertname: FleetDiskLow
        exp_alerts: [{exp_labels: {fleet: f, host: h}, exp_annotations: {summary: h of f is short of disk}}]
      - eval_time: 8m
        alertname: FleetBudgetNearlySpent
        exp_alerts: [{exp_labels: {fleet: f}, exp_annotations: {summary: f has spent 80% of its budget}}]
