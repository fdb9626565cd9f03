# A rule file for Prometheus.
groups:
  - name: weir
    rules:
      - alert: WeirFailsQueries
        expr: >
          sum(rate(weir_errors_total{code=~"internal|unavailable|source_unavailable|timeout|out_of_memory"}[5m]))
          > 0.02 * sum(rate(weir_answer_seconds_count[5m]))
        for: 10m
        annotations: {summary: More than 2% of queries fail through no fault of their own}
      - alert: WeirIsSlow
        expr: histogram_quantile(0.5, sum by (le) (rate(weir_answer_seconds_bucket[5m]))) > 4
        for: 15m
        annotations: {summary: Half of the answers take more than 4 seconds to begin}
      - alert: WeirLosesServices
        expr: sum(rate(weir_retries_total[5m])) > 0
        for: 15m
        annotations: {summary: Reads keep running again because pods are lost}
