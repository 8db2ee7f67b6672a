groups:
  - name: fleet
    rules:
      - alert: FleetNodeStalled
        expr: fleet_node_state{state=~"stalled|failed|down"} == 1
        for: 5m
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.fleet }} is {{ $labels.state }}"
      - alert: FleetHostLost
        expr: fleet_host_up == 0
        for: 5m
        annotations:
          summary: "{{ $labels.host }} of {{ $labels.fleet }} does not answer"
