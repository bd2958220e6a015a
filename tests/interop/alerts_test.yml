# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
tests:
  - name: cancelled streams are no failure
    interval: 1m
    input_series:
      - { series: 'menshen_streams_total{instance="n",site="calm",outcome="cancelled"}', values: 0+90x20 }
      - { series: 'menshen_streams_total{instance="n",site="calm",outcome="failed"}', values: 0+1x20 }
      - { series: 'menshen_streams_total{instance="n",site="broken",outcome="completed"}', values: 0+90x20 }
      - { series: 'menshen_streams_total{instance="n",site="broken",outcome="timed_out"}', values: 0+10x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: MenshenStreamsBreaking
        exp_alerts:
          - exp_labels: { instance: "n", site: broken, severity: page }
            exp_annotations: { summary: Over 5% of the streams of broken break or time out. }

  - name: an engine is judged by all its threads
    interval: 1m
    input_series:
      - { series: 'menshen_engine_busy_seconds_total{instance="one"}', values: 0+59x20 }
      - { series: 'menshen_engine_threads{instance="one"}', values: 1x20 }
      - { series: 'menshen_engine_busy_seconds_total{instance="two"}', values: 0+59x20 }
      - { series: 'menshen_engine_threads{instance="two"}', values: 2x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: MenshenEngineSaturated
        exp_alerts:
          - exp_labels: { instance: one, severity: ticket }
            exp_annotations: { summary: The engine on one is over 95% busy. }
