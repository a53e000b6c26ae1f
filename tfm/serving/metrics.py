"""What `/metrics` tells Prometheus. No label holds anything that a caller wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
INPUTS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("tfm_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("tfm_request_seconds", "To answer.", ["route"], registry=registry, buckets=SECONDS)
        self.batches = Histogram("tfm_batch_inputs", "Inputs computed together.", registry=registry, buckets=INPUTS)
        self.queue = Gauge("tfm_queue_inputs", "Inputs not yet answered.", registry=registry)
        self.notices = Counter("tfm_notices", "Notices about inputs, such as of a text that is cut.", registry=registry)
