# Built by scripts/monitoring.py.
groups:
- name: fleet
  rules:
  - alert: FleetNodeStalled
    expr: max without (state) (fleet_node_state{state=~"stalled|failed|down"}) == 1
    for: 300s
    annotations:
      summary: '{{ $labels.node }} of {{ $labels.fleet }} is stalled, failed or down'
  - alert: FleetHostLost
    expr: fleet_host_up == 0
    for: 300s
    annotations:
      summary: '{{ $labels.host }} of {{ $labels.fleet }} does not answer'
  - alert: FleetRestartLoop
    expr: changes(fleet_node_start_timestamp_seconds[900s]) >= 3
    for: 0s
    annotations:
      summary: '{{ $labels.node }} of {{ $labels.fleet }} keeps restarting'
  - alert: FleetNodeIsolated
    expr: fleet_node_peers == 0 and fleet_node_possible_peers > 0 and ignoring (state) fleet_node_state{state=~"training|no-signal"}
    for: 600s
    annotations:
      summary: '{{ $labels.node }} of {{ $labels.fleet }} hears none of its peers'
  - alert: FleetGpuHot
    expr: fleet_gpu_temperature_celsius >= 88
    for: 300s
    annotations:
      summary: GPU {{ $labels.gpu }} of {{ $labels.host }} in {{ $labels.fleet }} is hot
  - alert: FleetDiskLow
    expr: fleet_host_disk_free_bytes < 2048 * 2^20
    for: 60s
    annotations:
      summary: '{{ $labels.host }} of {{ $labels.fleet }} is short of disk'
  - alert: FleetGpuProbeFailing
    expr: fleet_gpu_probe_success == 0
    for: 60s
    annotations:
      summary: nvidia-smi hangs or fails on {{ $labels.host }} of {{ $labels.fleet }}
  - alert: FleetBudgetNearlySpent
    expr: fleet_spent_dollars >= 0.8 * fleet_budget_dollars
    for: 0s
    annotations:
      summary: '{{ $labels.fleet }} has spent 80% of its budget'
