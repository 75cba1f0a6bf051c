operations_sources = files('metrics_route.c', 'process_metrics.c', 'requests.c')
