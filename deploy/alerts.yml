# Prometheus alert rules. Scrape each node's admin address in a job named "menshen".
groups:
  - name: menshen
    rules:
      - alert: MenshenDown
        expr: up{job="menshen"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: MenshenGatesSlow
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(menshen_decision_seconds_bucket[5m]))) > 0.6
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Answers on {{ $labels.instance }} are close to a door's deadline. Run menshen doctor."

      - alert: MenshenGatesFallingBack
        expr: |
          sum by (instance) (rate(menshen_decisions_total{decision="fallback"}[5m]))
            / sum by (instance) (rate(menshen_decisions_total[5m])) > 0.05
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} tells over 5% of people to use a card."

      - alert: MenshenEngineSaturated
        expr: rate(menshen_engine_busy_seconds_total[5m]) / menshen_engine_threads > 0.95
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The engine on {{ $labels.instance }} is over 95% busy."

      - alert: MenshenAttendanceBacklog
        expr: menshen_pending_captures > 0
        for: 2h
        labels: { severity: ticket }
        annotations:
          summary: "Attendance captures on {{ $labels.instance }} are not being matched."

      - alert: MenshenGateClockSkewed
        expr: abs(menshen_gate_clock_skew_seconds) > 3
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The clocks of gate {{ $labels.gate }} and {{ $labels.instance }} disagree."

      - alert: MenshenSiteFailing
        expr: |
          sum by (instance, site) (rate(menshen_responses_total{status="5xx"}[5m]))
            / sum by (instance, site) (rate(menshen_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Over 5% of the responses of {{ $labels.site }} are errors. Run menshen trace."

      # A client's cancel is no failure.
      - alert: MenshenStreamsBreaking
        expr: |
          sum by (instance, site) (rate(menshen_streams_total{outcome=~"failed|timed_out"}[10m]))
            / sum by (instance, site) (rate(menshen_streams_total[10m])) > 0.05
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Over 5% of the streams of {{ $labels.site }} break or time out."

      - alert: MenshenGatesLosingPackets
        expr: |
          rate(menshen_packets_lost_total{clients="gates"}[15m])
            / rate(menshen_packets_sent_total{clients="gates"}[15m]) > 0.01
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Over 1% of the packets from {{ $labels.instance }} to gates are lost."

      - alert: MenshenCertificateExpiring
        expr: menshen_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "The certificate of {{ $labels.site }} expires within 14 days."

      - alert: MenshenCertificateRenewalFailing
        expr: menshen_certificate_renewal_failing > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.site }} cannot get or use its new certificate. The log says why."

      - alert: MenshenOriginUnhealthy
        expr: menshen_origin_healthy == 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.origin }} fails the health check of {{ $labels.route }}."

      - alert: MenshenUplinkDown
        expr: menshen_uplink_up == 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.origin }} does not answer over uplink {{ $labels.uplink }}."

      - alert: MenshenChangeRefused
        expr: increase(menshen_changes_total{outcome="refused"}[10m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} refused a {{ $labels.kind }}. The log says why."

      - alert: MenshenEdgeStale
        expr: menshen_fleet_staleness_seconds > 300
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} has not matched its centre for five minutes, so it may admit someone who was revoked."

      - alert: MenshenEdgeSilent
        expr: menshen_fleet_nodes{state="silent"} > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} edges do not answer. `menshen nodes list` names them."

      - alert: MenshenClockInDoubt
        expr: menshen_clock_in_doubt > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "The clock of {{ $labels.instance }} differs from its store's. Set it, or run `menshen clock --confirm`."

      - alert: MenshenUsageNotSaved
        expr: rate(menshen_usage_saves_failed_total[5m]) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot write usage to its disk."

      - alert: MenshenTelemetryDropped
        expr: rate(menshen_telemetry_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} is dropping records bound for {{ $labels.output }}."
