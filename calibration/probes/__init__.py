"""Programs that run on a target: the C probes, and the OpenCV workload."""
